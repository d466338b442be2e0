//! Sessions that fail: what the router is told, what the operator is told, and the recovery.

use lab::raw::{Message, Open, Update, attribute};
use lab::{Kind, RouterConfig, Vipd, eventually_eq, net};

use crate::rack::*;

const CONNECTION_REJECTED: Message = Message::Notification(6, 5, Vec::new());

/// <https://github.com/metallb/metallb/issues/777>
#[test]
fn silent_peer_is_dropped_by_the_hold_timer_and_dialled_again() {
    let rack = Rack::new();
    let listener = rack.listener();
    let vipd = rack.vipd(TOR_V4, "families = ['ipv4']\nhold-time = '6s'");
    let mut silent = listener.accept();
    silent.establish(Open {
        hold_time: 180,
        ..tor_open()
    });

    silent.expect_closed_with(4, 0);
    vipd.await_peer("the reason is shown", |p| {
        mentions(&p.last_notification_sent, "hold")
    });

    let mut successor = listener.accept();
    successor.establish(tor_open());
    assert_eq!(successor.expect_routes().announced, [net(VIP_V4)]);
}

/// The standby of a firewall pair takes over the address, and knows nothing of the connection.
/// <https://github.com/metallb/metallb/issues/777>
#[test]
fn routes_reach_a_standby_router_that_took_over_in_silence() {
    let rack = Rack::new();
    let mut router = rack.router(Kind::Bird, node(NODE_V4).passive());
    let vipd = rack.vipd(TOR_V4, "hold-time = '6s'");
    router.await_route(VIP_V4);
    let port = rack.node.connections(179)[0].local.port();

    rack.tor.drop_packets(&format!("tcp sport {port}"));
    rack.tor.drop_packets(&format!("tcp dport {port}"));
    router.kill();
    router.start();

    router.await_route(VIP_V4);
    vipd.await_peer("the reason is shown", |p| {
        mentions(&p.last_notification_sent, "hold")
    });
}

/// A Juniper that does not know the caller's address answers with a bare OPEN, which need not have
/// the AS of the session, and then with the real reason.
/// <https://github.com/osrg/gobgp/issues/1799>
#[test]
fn rejection_behind_a_bare_open_is_shown_with_the_local_address() {
    let rack = Rack::new();
    let (vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    let bare = Open {
        parameters: Vec::new(),
        ..Open::new(AS_TRANS.into(), TOR_V4)
    };
    peer.expect_open();
    peer.send_bytes(
        &[
            Message::Open(bare).into_bytes(),
            CONNECTION_REJECTED.into_bytes(),
        ]
        .concat(),
    );

    let status = vipd.await_peer("the router's reason is shown", |peer| {
        mentions(&peer.last_notification_received, "rejected")
    });
    assert!(mentions(&status.local_address, NODE_V4), "{status:?}");
}

/// <https://github.com/metallb/metallb/issues/114>
#[test]
fn cease_from_a_router_that_already_has_a_session_is_explained() {
    let rack = Rack::new();
    let listener = rack.listener();
    let vipd = rack.vipd(TOR_V4, "");
    let mut peer = listener.accept();
    peer.expect_open();
    peer.send(CONNECTION_REJECTED);

    let status = vipd.await_peer("the Cease is the reason", |peer| {
        mentions(&peer.down_reason, "rejected")
    });
    assert!(
        mentions(&status.last_notification_received, "rejected"),
        "{status:?}"
    );
    let table = vipd.ctl("peers").to_lowercase();
    assert!(
        table.contains("rejected") && table.contains(NODE_V4),
        "{table}"
    );
}

#[test]
fn wrong_as_is_named_with_the_one_that_was_expected() {
    let rack = Rack::new();
    let router = RouterConfig::new(64501, TOR_V4)
        .neighbor(node(NODE_V4))
        .start(Kind::Bird, &rack.tor);
    let vipd = rack.vipd(TOR_V4, "");

    vipd.await_peer("both AS numbers are shown", |peer| {
        mentions(&peer.down_reason, "64501") && mentions(&peer.down_reason, "64500")
    });
    assert_eq!(router.routes(), []);
}

#[test]
fn external_peer_may_not_be_in_our_own_as() {
    let rack = Rack::new();
    let config = config_for(&format!("address = '{TOR_V4}'\nasn = 'external'"));
    let (_vipd, mut peer) = rack.scripted(&config);

    peer.send(Message::Open(Open::new(NODE_AS, TOR_V4)));

    peer.expect_closed_with(2, 2);
}

#[test]
fn closed_port_is_named_and_tried_until_it_opens() {
    let rack = Rack::new();
    let vipd = rack.vipd(TOR_V4, "");
    vipd.await_peer("the refusal is shown", |peer| {
        mentions(&peer.down_reason, "refused")
    });

    rack.router(Kind::Bird, node(NODE_V4)).await_route(VIP_V4);
}

#[test]
fn shutdown_message_of_the_router_is_shown() {
    let rack = Rack::new();
    let router = rack.router(Kind::Bird, node(NODE_V4));
    let vipd = rack.vipd(TOR_V4, "");
    router.await_route(VIP_V4);

    router.ask("disable peer0 \"back at noon\"");

    vipd.await_peer("the message is shown", |peer| {
        mentions(&peer.last_notification_received, "back at noon")
    });
}

/// RFC 7606 §7.1.
#[test]
fn malformed_origin_withdraws_the_route_and_spares_the_session() {
    let rack = Rack::new();
    let (vipd, mut peer) = rack.scripted(&config(TOR_V4, "accept = 'all'"));
    peer.establish(tor_open());
    let route = |prefix| Update::announce(prefix, &[TOR_AS], TOR_V4);
    peer.send(Message::Update(route("10.1.0.0/16")));
    eventually_eq(
        "what vipd learned",
        || vipd.received_prefixes(),
        ["10.1.0.0/16"],
    );

    let mut malformed = route("10.1.0.0/16");
    malformed.attributes.insert(attribute::ORIGIN, vec![9]);
    peer.send(Message::Update(malformed));
    peer.send(Message::Update(route("10.2.0.0/16")));

    eventually_eq(
        "what vipd learned",
        || vipd.received_prefixes(),
        ["10.2.0.0/16"],
    );
}

#[test]
fn peer_that_speaks_another_protocol_costs_only_its_own_session() {
    let rack = Rack::new();
    let config = config(TOR_V4, "passive = true");
    let _vipd = Vipd::start(&rack.node, &listening(&config));

    let mut peer = rack.dial();
    peer.send_bytes(b"GET /index.html HTTP/1.1\r\n\r\n");
    peer.expect_closed_with(1, 1);

    rack.router(Kind::Bird, node(NODE_V4)).await_route(VIP_V4);
}
