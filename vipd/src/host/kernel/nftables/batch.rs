//! The messages of one transaction.

use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE};

use super::{
    Data, Elements, Hook, Set, Target, Type, Value, Version, encode,
    ruleset::{Content, Item, Kind},
};
use crate::host::kernel::netlink::{Attributes, Request};

pub(super) const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
/// An attribute holds at most 64 KiB.
const ELEMENTS_PER_MESSAGE: usize = 128;
pub(super) const COUNTER: u32 = 1;

/// The number of the message that makes one. The next two get and delete it.
#[derive(Clone, Copy)]
pub(super) enum Object {
    Table = 0,
    Chain = 3,
    Rule = 6,
    Set = 9,
    Element = 12,
    Counter = 18,
}

impl Object {
    pub(super) fn get(self) -> u16 {
        self.create() + 1
    }

    fn create(self) -> u16 {
        SUBSYSTEM << 8 | self as u16
    }

    fn delete(self) -> u16 {
        self.create() + 2
    }
}

/// The messages that lead from what is there to `changed`, without `stale`. Both are sorted.
/// An item that is there already comes with `true`.
pub(super) fn requests(
    stem: &str,
    changed: &[(&Item, &Content, bool)],
    stale: &[&Item],
    total: impl Fn(&Item) -> u64,
) -> Vec<Request> {
    let requests = vec![boundary(BATCH_BEGIN)];
    let mut batch = Batch { stem, requests };
    // Nothing can be deleted while a rule or an element refers to it.
    stale.iter().for_each(|item| batch.empty(item));
    for &(item, content, _) in changed.iter().filter(|(.., exists)| *exists) {
        let keeps_elements = matches!(content, Content::Set(set) if matches!(
            set.elements,
            Elements::OfPrefixes | Elements::Learned { generation: None, .. }
        ));
        if !keeps_elements {
            batch.empty(item);
        }
    }
    for (item, content, _) in changed {
        batch.create(item, content, &total);
    }
    for (item, content, _) in changed {
        batch.fill(item, content);
    }
    stale.iter().rev().for_each(|item| batch.delete(item));
    batch.requests.push(boundary(BATCH_END));
    batch.requests
}

fn boundary(kind: u16) -> Request {
    Request {
        kind,
        flags: 0,
        payload: [[0, 0], SUBSYSTEM.to_be_bytes()].concat(),
    }
}

struct Batch<'a> {
    stem: &'a str,
    requests: Vec<Request>,
}

impl Batch<'_> {
    fn create(&mut self, item: &Item, content: &Content, total: impl Fn(&Item) -> u64) {
        let (name, id) = (&*item.name, self.requests.len() as u32);
        match content {
            // Flags of zero wake a table that someone has made dormant.
            Content::Table => self.add(Object::Table.create(), item, |m| m.number(2, 0).end()),
            Content::Counter => self.add(Object::Counter.create(), item, |m| {
                let m = m.text(2, name).number(3, COUNTER);
                m.nest(4, |counter| counter.long(2, total(item)).end());
            }),
            Content::Chain(hook, _) => self.add(Object::Chain.create(), item, |m| {
                m.text(3, name);
                hook.inspect(|&hook| attach(m, hook));
            }),
            Content::Set(set) => self.add(Object::Set.create(), item, |m| {
                declare(m.text(2, name).number(10, id), set);
            }),
            Content::Element(data) => {
                let element = [(item.key.clone(), data.clone())];
                self.elements(Object::Element.create(), item, &element);
            }
        }
    }

    fn fill(&mut self, item: &Item, content: &Content) {
        match content {
            Content::Chain(_, rules) => {
                for rule in rules {
                    self.add(Object::Rule.create(), item, |m| {
                        let m = m.text(2, &item.name);
                        m.nest(4, |list| encode::rule(list, item.table.family, rule));
                    });
                }
            }
            Content::Set(Set {
                elements: Elements::Exactly(elements),
                ..
            }) => self.elements(Object::Element.create(), item, elements),
            _ => {}
        }
    }

    fn empty(&mut self, item: &Item) {
        let named = |m: &mut Attributes| m.text(2, &item.name).end();
        match item.kind {
            Kind::Chain => self.add(Object::Rule.delete(), item, named),
            Kind::Set => self.add(Object::Element.delete(), item, named),
            Kind::Element => {
                let element = [(item.key.clone(), Data::Nothing)];
                self.elements(Object::Element.delete(), item, &element);
            }
            Kind::Table | Kind::Counter => {}
        }
    }

    fn delete(&mut self, item: &Item) {
        let name = &*item.name;
        match item.kind {
            Kind::Table => self.add(Object::Table.delete(), item, |_| {}),
            Kind::Counter => self.add(Object::Counter.delete(), item, |m| {
                m.text(2, name).number(3, COUNTER);
            }),
            Kind::Chain => self.add(Object::Chain.delete(), item, |m| m.text(3, name).end()),
            Kind::Set => self.add(Object::Set.delete(), item, |m| m.text(2, name).end()),
            Kind::Element => {}
        }
    }

    fn elements(&mut self, kind: u16, set: &Item, elements: &[(Value, Data)]) {
        let put = |element: &mut Attributes, (key, data): &(Value, Data)| {
            element.nest(1, |k| k.bytes(1, &key.0).end());
            match data {
                Data::Nothing => element,
                Data::Value(value) => element.nest(2, |d| d.bytes(1, &value.0).end()),
                Data::Goto(to) => element.nest(2, |d| encode::verdict(d, encode::GOTO, Some(to))),
                Data::Counter(name) => element.text(9, name),
            };
        };
        for chunk in elements.chunks(ELEMENTS_PER_MESSAGE) {
            self.add(kind, set, |m| {
                m.text(2, &set.name).nest(3, |list| {
                    for element in chunk {
                        list.nest(1, |attributes| put(attributes, element));
                    }
                });
            });
        }
    }

    fn add(&mut self, kind: u16, item: &Item, fill: impl FnOnce(&mut Attributes)) {
        let mut message = Attributes::after(&[item.table.family as u8, 0, 0, 0]);
        fill(message.text(1, &item.table.name(self.stem)));
        let creates = (kind & 0xff).is_multiple_of(3);
        let flags = u16::from(creates) * (NLM_F_CREATE | NLM_F_APPEND);
        self.requests.push(message.into_request(kind, flags));
    }
}

fn attach(chain: &mut Attributes, hook: Hook) {
    let (kind, stage, priority) = match hook {
        Hook::Filter(stage, priority) => ("filter", stage, priority),
        Hook::Nat(stage, priority) => ("nat", stage, priority),
        Hook::Route(stage, priority) => ("route", stage, priority),
    };
    let (accept, priority) = (1, priority.cast_unsigned());
    (chain.text(7, kind).number(5, accept))
        .nest(4, |at| at.number(1, stage as u32).number(2, priority).end());
}

fn declare(message: &mut Attributes, set: &Set) {
    const MAP: u32 = 0x08;
    const TIMEOUT: u32 = 0x10;
    const DYNAMIC: u32 = 0x20;
    const OBJECT: u32 = 0x40;
    const VERDICT: u32 = 0xffff_ff00;
    let (key_type, key_length) = layout(&set.key);
    message.number(4, key_type).number(5, key_length);
    let mut map_to = |(kind, length)| {
        message.number(6, kind).number(7, length);
        MAP
    };
    let mut flags = match set.target {
        Target::Nothing => 0,
        Target::Address(version) => map_to(layout(&[Type::Address(version)])),
        Target::Endpoint(version) => map_to(layout(&[Type::Address(version), Type::Port])),
        Target::Port => map_to(layout(&[Type::Port])),
        Target::Chain => map_to((VERDICT, 0)),
        Target::Counter => {
            message.number(15, COUNTER);
            OBJECT
        }
    };
    if let Elements::Learned { limit, .. } = set.elements {
        flags |= TIMEOUT | DYNAMIC;
        message.nest(9, |description| description.number(1, limit).end());
    }
    if let ([Type::Slot], Target::Address(version) | Target::Endpoint(version)) =
        (&set.key[..], set.target)
    {
        message.bytes(
            13,
            &slots_typeof(version, set.target == Target::Endpoint(version)),
        );
    }
    message.number(3, flags);
}

/// The number by which `nft` knows a concatenation of types, and its length.
fn layout(fields: &[Type]) -> (u32, u32) {
    let field = |field: &Type| -> (u32, u32) {
        match field {
            Type::Slot => (4, 4),
            Type::Address(version) => version.pick((7, 4), (8, 16)),
            Type::Mac => (9, 6),
            Type::Protocol => (12, 1),
            Type::Port => (13, 2),
        }
    };
    let join = |(kinds, length): (u32, u32), (kind, more): (u32, u32)| {
        (kinds << 6 | kind, (length + more).next_multiple_of(4))
    };
    fields.iter().map(field).reduce(join).unwrap_or_default()
}

/// Tells `nft` to list a map as `typeof numgen inc mod 2 : ip daddr . th dport`. It has no name
/// for the type of a slot, and could not load its own listing otherwise.
fn slots_typeof(version: Version, has_port: bool) -> Vec<u8> {
    let field = |kind: u8, value: &[u8]| [&[kind, value.len() as u8], value].concat();
    let numbers = |values: &[u32]| {
        let fields = (0..).zip(values).map(|(i, n)| field(i, &n.to_ne_bytes()));
        Vec::from_iter(fields.flatten())
    };
    let expr = |kind: u32, data: &[u8]| [numbers(&[kind]), field(1, data)].concat();
    let (payload, concat, numgen) = (7, 13, 23);
    let address = expr(payload, &numbers(&version.pick([12, 12], [13, 9])));
    let port = expr(payload, &numbers(&[11, 2]));
    let endpoint = expr(concat, &[field(0, &address), field(1, &port)].concat());
    let byte_orders = numbers(&[1, if has_port { 0 } else { 2 }]);
    let slot = expr(numgen, &numbers(&[0, 2, 0]));
    [
        byte_orders,
        field(3, &slot),
        field(4, if has_port { &endpoint } else { &address }),
    ]
    .concat()
}
