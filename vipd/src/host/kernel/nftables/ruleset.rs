//! What a part of vipd wants to have in nftables.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use ipnet::IpNet;

use super::{Class, Rule, Value, Version};

#[derive(Debug, Default)]
pub(crate) struct Ruleset(pub(super) BTreeMap<Item, Content>);

/// One of this daemon's tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Table {
    pub family: Family,
    /// Ends its name, where a family has several tables.
    pub number: Option<u16>,
}

/// Numbered as `NFPROTO_*`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Family {
    Inet = 1,
    Ip = 2,
    Arp = 3,
    Ip6 = 10,
}

/// Something that the kernel creates and deletes by name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Item {
    pub kind: Kind,
    pub table: Table,
    /// For an element, this is the name of its set.
    pub name: Box<str>,
    /// Only an element has one.
    pub key: Value,
}

/// Each kind can refer only to those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Table,
    Counter,
    Chain,
    Set,
    Element,
}

#[derive(Debug, Hash)]
pub(super) enum Content {
    Table,
    Counter,
    Chain(Option<Hook>, Vec<Rule>),
    Set(Set),
    Element(Data),
}

/// Where a base chain is attached, and at which priority.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) enum Hook {
    Filter(Stage, i32),
    Nat(Stage, i32),
    Route(Stage, i32),
}

/// Numbered as `enum nf_inet_hooks`. ARP's input has the number of prerouting.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) enum Stage {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

#[derive(Debug, Hash)]
pub(crate) struct Set {
    pub key: Vec<Type>,
    pub target: Target,
    pub elements: Elements,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Address(Version),
    Mac,
    Protocol,
    Port,
    /// A turn or a hash, in a map to addresses or endpoints.
    Slot,
}

/// What a set maps its keys to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Nothing,
    Address(Version),
    Endpoint(Version),
    Port,
    Chain,
    Counter,
}

#[derive(Debug, Hash)]
pub(crate) enum Elements {
    /// They come and go with their prefixes.
    OfPrefixes,
    Exactly(Vec<(Value, Data)>),
    /// Rules add them. They are flushed when the generation, if there is one, changes.
    Learned {
        limit: u32,
        generation: Option<u64>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Data {
    Nothing,
    Value(Value),
    Goto(String),
    Counter(String),
}

impl Ruleset {
    pub(crate) fn of_table(table: Table) -> Self {
        let mut ruleset = Self::default();
        ruleset.add(Kind::Table, table, "", Content::Table);
        ruleset
    }

    pub(crate) fn counter(&mut self, table: Table, name: &str) {
        self.add(Kind::Counter, table, name, Content::Counter);
    }

    pub(crate) fn chain(&mut self, table: Table, name: &str, rules: Vec<Rule>) {
        self.add(Kind::Chain, table, name, Content::Chain(None, rules));
    }

    pub(crate) fn base_chain(&mut self, table: Table, name: &str, hook: Hook, rules: Vec<Rule>) {
        self.add(Kind::Chain, table, name, Content::Chain(Some(hook), rules));
    }

    pub(crate) fn set(&mut self, table: Table, name: &str, set: Set) {
        self.add(Kind::Set, table, name, Content::Set(set));
    }

    /// A set whose keys are the prefixes of a class, each followed by the fields in `more`.
    pub(crate) fn class_set(
        &mut self,
        table: Table,
        (class, stem): (Class, &str),
        more: &[Type],
        target: Target,
    ) {
        let set = Set {
            key: [&[Type::Address(class.version)], more].concat(),
            target,
            elements: Elements::OfPrefixes,
        };
        self.set(table, &class.set(stem), set);
    }

    pub(crate) fn member(&mut self, table: Table, stem: &str, prefix: IpNet) {
        self.element(table, stem, prefix, prefix.addr().into(), Data::Nothing);
    }

    /// The key starts with the prefix's address.
    pub(crate) fn element(
        &mut self,
        table: Table,
        stem: &str,
        prefix: IpNet,
        key: Value,
        data: Data,
    ) {
        let item = Item::new(Kind::Element, table, &Class::of(prefix).set(stem));
        self.0.insert(Item { key, ..item }, Content::Element(data));
    }

    fn add(&mut self, kind: Kind, table: Table, name: &str, content: Content) {
        self.0.insert(Item::new(kind, table, name), content);
    }
}

impl Table {
    /// The only table of its family.
    pub(crate) const fn only(family: Family) -> Self {
        let number = None;
        Self { family, number }
    }

    pub(super) fn name(self, stem: &str) -> String {
        (self.number).map_or_else(|| stem.to_owned(), |number| format!("{stem}_{number}"))
    }

    pub(super) fn parse(stem: &str, family: Family, name: &str) -> Option<Self> {
        let suffix = name.strip_prefix(stem)?.strip_prefix('_');
        let number = suffix.and_then(|number| number.parse().ok());
        Some(Self { family, number }).filter(|table| table.name(stem) == name)
    }
}

impl Family {
    pub(super) const ALL: [Self; 4] = [Self::Inet, Self::Ip, Self::Arp, Self::Ip6];

    pub(crate) fn of(version: Version) -> Self {
        version.pick(Self::Ip, Self::Ip6)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Inet => "inet",
            Self::Ip => "ip",
            Self::Arp => "arp",
            Self::Ip6 => "ip6",
        }
    }
}

impl Item {
    pub(super) fn new(kind: Kind, table: Table, name: &str) -> Self {
        Self {
            kind,
            table,
            name: name.into(),
            key: Value::default(),
        }
    }

    /// Whether the kernel deletes `other` along with this.
    pub(super) fn contains(&self, other: &Self) -> bool {
        self.table == other.table
            && match self.kind {
                Kind::Table => true,
                Kind::Set => other.kind == Kind::Element && other.name == self.name,
                _ => false,
            }
    }
}

impl Content {
    /// Stands for the content in memory, which keeps no copy of the ruleset.
    pub(super) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}
