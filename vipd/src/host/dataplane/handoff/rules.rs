//! The rules that find a stray segment's owner, and a server for a new connection.
//!
//! ```text
//! prerouting ─> from_client ─┬─> take_up_to_3 ─> take           it is ours
//!     │                      └─> stray ─┬─> the member in @owners
//!     │                                 ├─> search ─> the first member
//!     │                                 └─> round_0 ─> the first member, with a SYN
//!     └─> from_tunnel ─> for_vip ─┬─> take ─> acknowledge       counts, and sends a claim
//!                                 ├─> give_back                 it is not ours
//!                                 └─> returned ─┬─> the next member
//!                                               ├─> round_N     the next rank, with a SYN
//!                                               └─> unowned     drops it, or lets TCP reset it
//! input ─> verify ─> take, give_back or stray                   decides by the socket
//! masqueraded ─> stray                                          once a pod's source is translated
//! untracked ─> learn                                            puts a claim into @owners
//! replies ─> reply                                              delivers to this node's clients
//! guard                                                         admits members to the tunnel
//! ```
//!
//! The node at which a stray arrives offers it to each live member in turn, and a member takes it or
//! sends it back. Only that node's view of the members counts, so one whose vipd has stopped, and
//! whose view is stale, can neither lose a stray nor send it in a circle.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    time::Duration,
};

use ipnet::IpNet;

use super::{
    answers::{Answers, DIGEST, STATE},
    liveness::{State, TRACKED_PORT, UNTRACKED_PORT},
    message::Message,
    tunnel::{ADMITTED, ANSWERER, ASKER, NEXT_HOPS, Peer, Tunnel, mac},
};
use crate::{
    host::kernel::nftables::{Expr::*, Statement::*, *},
    model::host::Protocol,
};

pub(super) const PASSED: &str = "passed";
pub(super) const TAKEN: &str = "taken";
pub(super) const UNOWNED: &str = "unowned";
pub(super) const REFUSED: &str = "refused";

const VIPS: &str = "vips";
const MEMBERS: &str = "members";
/// These map the sender of a frame to the next hop of itself, or of the member that is asked next.
const SENDERS: &str = "senders";
const NEXT_OWNER: &str = "next_owner";
const NEXT_SERVER: &str = "next_server";
/// Maps a detoured connection to the next hop of the member that has claimed it.
const OWNERS: &str = "owners";
/// Holds the client and the VIP of new connections that went to another member.
const CLIENTS: &str = "clients";

const OWNER_LIFETIME: Duration = Duration::from_secs(60);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const CLIENT_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const RANKS: u8 = 6;
/// A VIP of a worse rank is down, and served only as a last resort.
const WORST_HEALTHY_RANK: u8 = 3;
/// The tracking label of a connection that this node has accepted.
const OURS: u128 = 1 << 118;
/// The chains must see tracking state (-200) but untranslated addresses (-110).
const PRIORITY: i32 = -150;

/// All that the chains are made from.
#[derive(PartialEq, Eq)]
pub(super) struct Plan {
    pub tunnel: Tunnel,
    /// There is one for each of the tunnel's peers.
    pub states: Vec<State>,
    pub classes: BTreeSet<Class>,
    pub holds_resets: bool,
}

pub(super) fn tables(plan: &Plan, answers: Answers) -> [Change; 2] {
    Version::BOTH.map(|version| {
        let table = table(version);
        let mut builder = Builder {
            out: Ruleset::of_table(table),
            table,
            version,
            plan,
        };
        if version == Version::V4 {
            answers.add_maps(&mut builder.out);
        }
        builder.add_sets();
        builder.add_guard();
        builder.add_arrival();
        builder.add_tunnel_exit();
        builder.add_input();
        builder.add_search();
        builder.add_rounds();
        builder.add_replies_to_own_clients();
        Change::Replace(Owner::Table(table), builder.out)
    })
}

/// A prefix that has a rank takes new connections.
pub(super) fn elements(prefix: IpNet, rank: Option<u8>) -> Change {
    let (owner, mut out) = vip_element(prefix);
    if let Some(rank) = rank {
        out.member(
            table(Version::of(prefix.addr())),
            &ranked(rank.min(RANKS - 1)),
            prefix,
        );
    }
    Change::Replace(owner, out)
}

/// The prefix keeps the rank that it has.
pub(super) fn adopted_elements(prefix: IpNet) -> Change {
    let (owner, out) = vip_element(prefix);
    Change::Update(owner, out)
}

pub(super) fn no_elements(prefix: IpNet) -> Change {
    Change::remove(vip_element(prefix).0)
}

fn vip_element(prefix: IpNet) -> (Owner, Ruleset) {
    let (table, mut out) = (table(Version::of(prefix.addr())), Ruleset::default());
    out.member(table, VIPS, prefix);
    (Owner::Prefix(table.family, prefix), out)
}

struct Builder<'a> {
    out: Ruleset,
    table: Table,
    version: Version,
    plan: &'a Plan,
}

impl<'a> Builder<'a> {
    fn add_sets(&mut self) {
        for counter in [PASSED, TAKEN, UNOWNED, REFUSED] {
            self.out.counter(self.table, counter);
        }
        for class in self.classes() {
            for stem in (0..RANKS).map(ranked).chain([VIPS.to_owned()]) {
                (self.out).class_set(self.table, (class, &stem), &[], Target::Nothing);
            }
        }
        let peers = &self.plan.tunnel.peers;
        self.add_sender_map(SENDERS, Some);
        for (name, order) in [(NEXT_OWNER, self.owners()), (NEXT_SERVER, self.servers())] {
            // What comes back from a member that is no longer asked starts again.
            let after = |peer| order.iter().position(|&p| p == peer).map_or(0, |at| at + 1);
            self.add_sender_map(name, |peer| order.get(after(peer)).copied());
        }

        // What has been learned is dropped when a member dies, and when next hops change.
        let mut hasher = DefaultHasher::new();
        for (peer, &state) in peers.iter().zip(&self.plan.states) {
            (peer, state == State::Dead).hash(&mut hasher);
        }
        let address = Type::Address(self.version);
        let owners = Set {
            key: vec![Type::Slot],
            target: Target::Address(self.version),
            elements: Elements::Learned {
                limit: 1 << 18,
                generation: Some(hasher.finish()),
            },
        };
        self.out.set(self.table, OWNERS, owners);
        let clients = Set {
            key: vec![address, address],
            target: Target::Nothing,
            elements: Elements::Learned {
                limit: 1 << 16,
                generation: None,
            },
        };
        self.out.set(self.table, CLIENTS, clients);
    }

    /// The device drops what `guard` has not marked. The tunnel's own packets are not tracked, so
    /// that a full tracking table does not cut a member off.
    fn add_guard(&mut self) {
        let (version, tunnel) = (self.version, &self.plan.tunnel);
        let mut arriving = vec![vec![self.is_from_tunnel(), goto("unwrapped")]];
        let mut leaving = vec![vec![OutputName.is(tunnel.name.as_str()), Untrack]];
        if version == Version::of(tunnel.local) {
            let members = tunnel
                .peers
                .iter()
                .map(|peer| peer.address)
                .chain([tunnel.local]);
            let members = Set {
                key: vec![Type::Address(version)],
                target: Target::Nothing,
                elements: Elements::Exactly(members.map(|ip| (ip.into(), Data::Nothing)).collect()),
            };
            self.out.set(self.table, MEMBERS, members);
            let wrapped = |then: &[Statement]| [&is_udp_to(tunnel.port)[..], then].concat();
            arriving.push(wrapped(&[In(Source(version), MEMBERS.into()), Untrack]));
            leaving.push(wrapped(&[
                In(Destination(version), MEMBERS.into()),
                Untrack,
            ]));
            let rules = vec![
                wrapped(&[
                    NotIn(Source(version), MEMBERS.into()),
                    count(REFUSED),
                    Discard,
                ]),
                wrapped(&[Mark.assign(ADMITTED)]),
            ];
            // No other program's chain should see the mark.
            self.base("guard", Stage::Input, 1_000_000, rules);
        }
        self.base("untracked", Stage::Prerouting, -400, arriving);
        self.base("untracked_output", Stage::Output, -400, leaving);

        let mut rules = vec![
            vec![Mark.assign(0u32)],
            vec![
                Transport.is(Protocol::Tcp),
                self.is(Message::Claim),
                goto("learn"),
            ],
        ];
        if version == Version::V4 {
            rules.push(vec![
                is_to_next_hop(),
                Transport.is(Protocol::Udp),
                DestinationPort.other_than(TRACKED_PORT),
                Untrack,
            ]);
        }
        self.chain("unwrapped", rules);
        let learn = |peer: &Peer| {
            let remember = Remember {
                set: OWNERS.into(),
                key: self.connection(),
                value: Some(peer.next_hop(version).into()),
                timeout: OWNER_LIFETIME,
                renews: true,
            };
            vec![
                SenderMac.is(Value(mac(peer.address).into())),
                Transport.is(Protocol::Tcp),
                remember,
                Discard,
            ]
        };
        self.chain(
            "learn",
            tunnel
                .peers
                .iter()
                .map(learn)
                .chain([vec![Discard]])
                .collect(),
        );
    }

    /// A packet for a VIP that comes from a client.
    fn add_arrival(&mut self) {
        let mut rules = vec![vec![self.is_from_tunnel(), goto("from_tunnel")]];
        rules.extend(self.if_vip(Destination, &[], goto("from_client")));
        self.base("prerouting", Stage::Prerouting, PRIORITY, rules);

        let rules = vec![
            vec![is_ours(), Accept],
            // It is on its way to another node.
            vec![is_not_local(DestinationType), Accept],
            vec![has_dnat(), Accept],
            vec![has_snat(), Accept],
            self.if_too_big(goto("too_big")),
            vec![Transport.other_than(Protocol::Tcp), Accept],
            vec![is_syn(), jump(&take_up_to(WORST_HEALTHY_RANK))],
            vec![is_later_segment(), may_have_socket(), Accept],
            vec![goto("stray")],
        ];
        self.chain("from_client", rules);

        // Routers hash these by their own header, so any member may be the one that is meant.
        let mut rules = vec![vec![OverRate(1000), Accept]];
        rules.extend(
            self.owners()
                .into_iter()
                .map(|peer| vec![self.copy_to(peer)]),
        );
        self.chain("too_big", rules);

        // A client should send segments that would fit the tunnel. This comes after NAT, so that a
        // backend's answer has the VIP as its source.
        let largest = self.plan.tunnel.room() - self.version.pick(40, 60);
        let is_leaving = [is_handshake(), OutputName.other_than("lo")];
        let rules = self.if_vip(Source, &is_leaving, SegmentSize.assign(largest as u16));
        self.base("postrouting", Stage::Postrouting, 150, rules);
    }

    fn add_tunnel_exit(&mut self) {
        let version = self.version;
        let mut rules = self.if_vip(Destination, &[], jump("for_vip"));
        if version == Version::V4 {
            rules.push(vec![
                Destination(version).is(IpAddr::V4(ASKER)),
                Source(version).is(IpAddr::V4(ANSWERER)),
                Transport.is(Protocol::Udp),
                may_have_socket(),
                Accept,
            ]);
            for (question, answer) in [(TRACKED_PORT, STATE), (UNTRACKED_PORT, DIGEST)] {
                let turn_round = [
                    Assign(DestinationPort, SourcePort),
                    Assign(SourcePort, Transport.mapped(answer)),
                    Assign(Destination(version), Source(version)),
                    Source(version).assign(IpAddr::V4(ANSWERER)),
                    goto("give_back"),
                ];
                rules.push([&[is_to_next_hop()][..], &is_udp_to(question), &turn_round].concat());
            }
        }
        rules.extend([
            vec![Transport.other_than(Protocol::Tcp), Discard],
            vec![self.is_return(), Discard],
            vec![goto("give_back")],
        ]);
        self.chain("from_tunnel", rules);

        let mut rules = vec![
            vec![is_not_local(DestinationType), Return],
            self.if_too_big(Accept),
            vec![Transport.other_than(Protocol::Tcp), Discard],
            vec![self.is_return(), goto("returned")],
            vec![is_ours(), goto("take")],
            vec![has_dnat(), goto("take")],
            vec![is_later_segment(), may_have_socket(), Accept],
        ];
        let rounds = (0..RANKS).map(|rank| (Message::Round(rank), rank));
        for (offer, rank) in rounds.chain([(Message::Offer, WORST_HEALTHY_RANK)]) {
            rules.push(vec![is_syn(), self.is(offer), jump(&take_up_to(rank))]);
        }
        self.chain("for_vip", rules);

        let rounds = (0..RANKS).map(|rank| (Message::Round(rank), Message::RoundReturn(rank)));
        let answer = |(offer, reply)| [vec![self.is(offer)], self.send(reply, SENDERS)].concat();
        let mut rules = Vec::from_iter(
            rounds
                .chain([(Message::Direct, Message::DirectReturn)])
                .map(answer),
        );
        rules.extend([self.send(Message::Return, SENDERS), vec![Discard]]);
        self.chain("give_back", rules);
    }

    /// `socket` cannot tell a connection from a listener that is bound to the VIP. By the input
    /// hook the kernel has looked for a connection alone, and `skuid` exists if it found one.
    fn add_input(&mut self) {
        let mut rules = vec![vec![is_ours(), Accept]];
        rules.extend(self.if_vip(Destination, &[is_later_segment()], goto("verify")));
        self.base("input", Stage::Input, PRIORITY, rules);

        let rules = vec![
            vec![has_dnat(), Accept],
            vec![has_snat(), Accept],
            vec![SocketOwner.other_than(u32::MAX), goto("take")],
            vec![self.is_from_tunnel(), self.is_return(), Accept],
            vec![self.is_from_tunnel(), goto("give_back")],
            vec![goto("stray")],
        ];
        self.chain("verify", rules);

        // A pod may have reached another node through masquerading before the VIP came here. Its
        // segments have the source that the owner knows only after the NAT of this hook.
        let mut rules = vec![vec![is_ours(), Accept], vec![has_dnat(), Accept]];
        rules.extend(self.if_vip(
            Destination,
            &[has_snat(), is_later_segment()],
            goto("stray"),
        ));
        self.base("masqueraded", Stage::Input, 150, rules);

        let is_offer = Compare(
            Ttl(self.version),
            Operator::Above,
            Message::Return.ttl().into(),
        );
        let rules = vec![
            vec![self.is_from_tunnel(), is_offer, jump("acknowledge")],
            vec![CtLabels.assign(label()), Accept],
        ];
        self.chain("take", rules);
        let claim = vec![
            self.is(Message::Search),
            self.mark(Message::Claim),
            self.copy_by(SENDERS),
        ];
        self.chain("acknowledge", vec![vec![count(TAKEN)], claim]);
    }

    fn add_search(&mut self) {
        let (version, link) = (self.version, Some(self.plan.tunnel.link));
        let note_client = self.remember_client([Source, Destination], HANDSHAKE_TIME);
        let rules = vec![
            vec![count(PASSED)],
            vec![is_syn(), note_client],
            vec![is_syn(), goto("round_0")],
            vec![
                Transport.is(Protocol::Tcp),
                self.mark(Message::Direct),
                Duplicate(self.connection().mapped(OWNERS), link),
                Discard,
            ],
            vec![goto("search")],
        ];
        self.chain("stray", rules);
        let first = self.send_to_first(Message::Search, &self.owners());
        self.chain(
            "search",
            first.into_iter().chain([vec![goto("unowned")]]).collect(),
        );

        let forget = Forget {
            map: OWNERS.into(),
            key: self.connection(),
            value: Value(vec![0; version.pick(4, 16)]),
        };
        let is_miss = || self.is(Message::DirectReturn);
        let rules = vec![
            vec![is_syn(), goto("returned_syn")],
            vec![is_miss(), Transport.is(Protocol::Tcp), forget],
            vec![is_miss(), goto("search")],
            self.send(Message::Search, NEXT_OWNER),
            vec![goto("unowned")],
        ];
        self.chain("returned", rules);
        let rule = match self.plan.holds_resets {
            true => vec![Discard],
            false => vec![count(UNOWNED), self.mark(Message::Return), Accept],
        };
        self.chain("unowned", vec![rule]);
    }

    /// A SYN goes round the members once for each rank, until one takes it. A node that is leaving
    /// still serves a client that nobody else will.
    fn add_rounds(&mut self) {
        let mut returned = Vec::new();
        for rank in 0..RANKS {
            let mut rules = Vec::new();
            for class in self.classes() {
                let take = |rank| vec![class.holds(&ranked(rank), Destination), goto("take")];
                rules.extend((0..=rank).map(take));
                // A VIP within another's prefix does not have the other's rank.
                rules.push(vec![class.holds(VIPS, Destination), Return]);
            }
            self.chain(&take_up_to(rank), rules);

            let mut rules = vec![vec![self.mark(Message::Return), jump(&take_up_to(rank))]];
            rules.extend(self.send_to_first(Message::Round(rank), &self.servers()));
            rules.push(vec![goto("take")]);
            self.chain(&format!("round_{rank}"), rules);

            let (offer, reply) = (Message::Round(rank), Message::RoundReturn(rank));
            returned.push([vec![self.is(reply)], self.send(offer, NEXT_SERVER)].concat());
            let is_last = Ttl(self.version).is(offer.ttl());
            let next = match rank + 1 {
                RANKS => "take".to_owned(),
                next => format!("round_{next}"),
            };
            returned.push(vec![is_last, self.mark(Message::Return), goto(&next)]);
        }
        returned.push(self.send(Message::Offer, NEXT_SERVER));
        returned.push(vec![self.mark(Message::Return), goto("take")]);
        self.chain("returned_syn", returned);
    }

    /// Another member answers this node's own clients and pods from the VIP. IPv4 drops a packet
    /// that comes from outside with a local source, and kube-proxy one whose SYN it has not seen.
    /// A copy that we send ourselves passes both.
    fn add_replies_to_own_clients(&mut self) {
        let version = self.version;
        let from_outside = [InputName.other_than("lo"), is_later_segment()];
        let rules = self.if_vip(Source, &from_outside, goto("reply"));
        // This comes after NAT has been undone, in case the client is a pod.
        self.base("replies", Stage::Prerouting, -90, rules);

        let deliver = |conditions: &[Statement]| {
            [
                conditions,
                &[Duplicate(Destination(version), None), Discard],
            ]
            .concat()
        };
        let mut rules = vec![vec![is_not_local(SourceType), Accept]];
        if version == Version::V4 {
            rules.extend([deliver(&[is_established()]), deliver(&[may_have_socket()])]);
        }
        let pair = |ends: [fn(Version) -> Expr; 2]| Concat(ends.map(|end| end(version)).into());
        rules.push(deliver(&[
            is_not_local(DestinationType),
            In(pair([Destination, Source]), CLIENTS.into()),
            self.remember_client([Destination, Source], CLIENT_LIFETIME),
        ]));
        self.chain("reply", rules);

        // Such a pod's connection is first tracked when the VIP has left the node. The owner knows
        // it by the pod's address, so it must not be masqueraded from then on.
        let is_client = In(pair([Source, Destination]), CLIENTS.into());
        let rules = vec![vec![is_later_segment(), is_client, KeepSource(version)]];
        let hook = Hook::Nat(Stage::Postrouting, 80);
        self.out.base_chain(self.table, "keep_source", hook, rules);
    }

    fn add_sender_map(&mut self, name: &str, target: impl Fn(&'a Peer) -> Option<&'a Peer>) {
        let element = |peer: &'a Peer| {
            let next_hop = target(peer)?.next_hop(self.version);
            Some((
                Value(mac(peer.address).into()),
                Data::Value(next_hop.into()),
            ))
        };
        let map = Set {
            key: vec![Type::Mac],
            target: Target::Address(self.version),
            elements: Elements::Exactly(
                self.plan.tunnel.peers.iter().filter_map(element).collect(),
            ),
        };
        self.out.set(self.table, name, map);
    }

    /// The members that may take a new connection, in the order of asking.
    fn servers(&self) -> Vec<&'a Peer> {
        self.peers_that_are(State::Alive)
    }

    /// The members that may own a connection. Those that are full drop the others', and come last.
    fn owners(&self) -> Vec<&'a Peer> {
        [self.servers(), self.peers_that_are(State::Full)].concat()
    }

    fn peers_that_are(&self, wanted: State) -> Vec<&'a Peer> {
        let peers = self.plan.tunnel.peers.iter().zip(&self.plan.states);
        peers
            .filter_map(|(peer, &state)| (state == wanted).then_some(peer))
            .collect()
    }

    fn classes(&self) -> Vec<Class> {
        let all = self.plan.classes.iter().copied();
        all.filter(|class| class.version == self.version).collect()
    }

    fn if_vip(&self, end: fn(Version) -> Expr, also: &[Statement], then: Statement) -> Vec<Rule> {
        let rule = |class: Class| [also, &[class.holds(VIPS, end), then.clone()]].concat();
        self.classes().into_iter().map(rule).collect()
    }

    fn if_too_big(&self, verdict: Statement) -> Rule {
        let version = self.version;
        match version {
            Version::V4 => vec![
                IcmpType(version).is(3u8),
                IcmpCode(version).is(4u8),
                verdict,
            ],
            Version::V6 => vec![IcmpType(version).is(2u8), verdict],
        }
    }

    /// Sends the packet on, if the map has a next hop for its sender.
    fn send(&self, message: Message, map: &str) -> Rule {
        vec![self.mark(message), self.copy_by(map), Discard]
    }

    fn send_to_first(&self, message: Message, peers: &[&Peer]) -> Option<Rule> {
        Some(vec![
            self.mark(message),
            self.copy_to(peers.first()?),
            Discard,
        ])
    }

    fn copy_by(&self, map: &str) -> Statement {
        Duplicate(SenderMac.mapped(map), Some(self.plan.tunnel.link))
    }

    fn copy_to(&self, peer: &Peer) -> Statement {
        Duplicate(
            Constant(peer.next_hop(self.version).into()),
            Some(self.plan.tunnel.link),
        )
    }

    fn remember_client(&self, ends: [fn(Version) -> Expr; 2], timeout: Duration) -> Statement {
        Remember {
            set: CLIENTS.into(),
            key: Concat(ends.map(|end| end(self.version)).into()),
            value: None,
            timeout,
            renews: timeout == CLIENT_LIFETIME,
        }
    }

    /// The key is a hash because `nft` 1.0.6 cannot load a rule that adds a longer one to a map. If two
    /// connections share it, the wrong member returns their segments, and they are searched for.
    fn connection(&self) -> Expr {
        let version = self.version;
        Concat(vec![
            Source(version),
            SourcePort,
            Destination(version),
            DestinationPort,
        ])
        .hashed(u32::MAX)
    }

    fn mark(&self, message: Message) -> Statement {
        Ttl(self.version).assign(message.ttl())
    }

    /// The copy that was sent has a TTL lower by one.
    fn is(&self, message: Message) -> Statement {
        Ttl(self.version).is(message.ttl() - 1)
    }

    fn is_return(&self) -> Statement {
        Compare(
            Ttl(self.version),
            Operator::AtMost,
            Message::Return.ttl().into(),
        )
    }

    fn is_from_tunnel(&self) -> Statement {
        InputName.is(self.plan.tunnel.name.as_str())
    }

    fn chain(&mut self, name: &str, rules: Vec<Rule>) {
        self.out.chain(self.table, name, rules);
    }

    fn base(&mut self, name: &str, stage: Stage, priority: i32, rules: Vec<Rule>) {
        (self.out).base_chain(self.table, name, Hook::Filter(stage, priority), rules);
    }
}

fn table(version: Version) -> Table {
    Table::only(Family::of(version))
}

fn ranked(rank: u8) -> String {
    format!("rank{rank}")
}

fn take_up_to(rank: u8) -> String {
    format!("take_up_to_{rank}")
}

fn label() -> Value {
    Value(OURS.to_ne_bytes().into())
}

fn is_ours() -> Statement {
    CtLabels.has(label())
}

/// There is a connection for it, or else a listener that is bound to this very address.
fn may_have_socket() -> Statement {
    SocketIsWildcard.is(0u8)
}

fn is_udp_to(port: u16) -> [Statement; 2] {
    [Transport.is(Protocol::Udp), DestinationPort.is(port)]
}

fn is_to_next_hop() -> Statement {
    (Destination(Version::V4).masked(IpAddr::V4(NEXT_HOPS.netmask())))
        .is(IpAddr::V4(NEXT_HOPS.addr()))
}
