//! Reads chains and counters over netlink, which is cheap enough to do often and needs no `nft`.

use std::{collections::BTreeMap, io};

use netlink_sys::protocols::NETLINK_NETFILTER;

use super::{Family, Key};
use crate::host::kernel::netlink::{Netlink, Request, attribute, nested, text};

pub(super) const SUBSYSTEM: u16 = 10 << 8;
const GET_CHAIN: u16 = SUBSYSTEM | 4;
const GET_OBJECT: u16 = SUBSYSTEM | 19;
const HEADER_LEN: usize = 4;
/// Every message about a table, or about something in one, names it in this attribute.
const TABLE: u16 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK_NUMBER: [u16; 2] = [4, 1];
const OBJECT_NAME: u16 = 2;
const COUNTER_PACKETS: [u16; 2] = [4, 2];
const FORWARD: u32 = 2;

pub(in crate::host) struct ListedChain {
    pub family: Family,
    pub table: String,
    pub name: String,
    pub sees_forwarded_packets: bool,
}

/// Everyone's.
pub(in crate::host) fn chains() -> io::Result<Vec<ListedChain>> {
    dump(GET_CHAIN, |family, table, attributes| {
        let hook = nested(attributes, &CHAIN_HOOK_NUMBER);
        Some(ListedChain {
            family,
            table,
            name: text(attribute(attributes, CHAIN_NAME)?),
            sees_forwarded_packets: hook == Some(&FORWARD.to_be_bytes()),
        })
    })
}

/// In packets.
pub(in crate::host) fn counters(of_table: &str) -> io::Result<BTreeMap<Key, u64>> {
    let counters = dump(GET_OBJECT, |family, table, attributes| {
        let name = text(attribute(attributes, OBJECT_NAME)?);
        let packets = nested(attributes, &COUNTER_PACKETS)?.try_into().ok()?;
        (table == of_table).then(|| ((family, name), u64::from_be_bytes(packets)))
    });
    Ok(counters?.into_iter().collect())
}

pub(super) fn table_of(payload: &[u8]) -> Option<String> {
    attribute(payload.get(HEADER_LEN..)?, TABLE).map(text)
}

fn dump<T>(kind: u16, parse: impl Fn(Family, String, &[u8]) -> Option<T>) -> io::Result<Vec<T>> {
    let request = Request {
        kind,
        flags: 0,
        payload: vec![0; HEADER_LEN],
    };
    Netlink::open(NETLINK_NETFILTER)?.dump(&request, |payload| {
        let number = *payload.first()?;
        let family = Family::ALL.into_iter().find(|&f| f as u8 == number)?;
        parse(family, table_of(payload)?, payload.get(HEADER_LEN..)?)
    })
}
