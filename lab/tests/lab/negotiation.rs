//! OPENs as other vendors' routers send them, and the bytes that they get back.

use lab::net;
use lab::raw::{Capability, Message, Open, attribute};

use crate::rack::*;

/// <https://github.com/metallb/metallb/pull/491>
#[test]
fn peer_without_four_byte_as_gets_a_two_byte_path() {
    let rack = Rack::new();
    let (_vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    peer.establish(open_with(vec![vec![Capability::ipv4()]]));

    let update = peer.expect_routes();
    assert_eq!(
        update.attribute(attribute::AS_PATH),
        Some(&[2, 1, 0xfc, 0x00][..])
    );
    assert_eq!(update.attribute(attribute::AS4_PATH), None);
}

/// <https://github.com/metallb/metallb/pull/491>
#[test]
fn peer_without_four_byte_as_gets_a_large_as_in_as4_path() {
    let rack = Rack::new();
    let (_vipd, mut peer) = rack.scripted(&config(TOR_V4, &format!("local-asn = {LARGE_AS}")));
    let open = peer.establish(open_with(vec![vec![Capability::ipv4()]]));

    assert_eq!(open.asn, AS_TRANS);
    assert!(open.offers(&Capability::four_byte_as(LARGE_AS)), "{open:?}");
    let update = peer.expect_routes();
    let sequence_of = |asn: &[u8]| [&[2, 1], asn].concat();
    assert_eq!(
        update.attributes[&attribute::AS_PATH],
        sequence_of(&AS_TRANS.to_be_bytes())
    );
    assert_eq!(
        update.attributes[&attribute::AS4_PATH],
        sequence_of(&LARGE_AS.to_be_bytes())
    );
}

/// <https://github.com/metallb/metallb/issues/22>
#[test]
fn capabilities_are_understood_however_they_are_packed() {
    let known = vec![
        Capability::ipv4(),
        Capability::ipv6(),
        Capability::four_byte_as(TOR_AS),
    ];
    let unknown = vec![Capability(128, vec![]), Capability(200, vec![1, 2, 3])];
    let all = [unknown.clone(), known.clone()].concat();
    let one_each = all
        .iter()
        .map(|capability| vec![capability.clone()])
        .collect();

    for parameters in [one_each, vec![all], vec![known, unknown]] {
        let rack = Rack::new();
        let (_vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
        peer.establish(open_with(parameters));

        // An update for each family, and four bytes for the AS, show that all three were read.
        for _ in VIPS {
            let path = &peer.expect_routes().attributes[&attribute::AS_PATH];
            assert_eq!(path, &[2, 1, 0, 0, 0xfc, 0x00]);
        }
    }
}

/// <https://github.com/metallb/metallb/issues/14>, <https://github.com/metallb/metallb/issues/2106>
#[test]
fn multiprotocol_is_offered_for_exactly_the_configured_families() {
    for (setting, expected) in [
        ("", [true, true]),
        ("families = ['ipv4']", [true, false]),
        ("families = ['ipv6']", [false, true]),
    ] {
        let rack = Rack::new();
        let (_vipd, mut peer) = rack.scripted(&config(TOR_V4, setting));

        let open = peer.expect_open();
        let offered = [Capability::ipv4(), Capability::ipv6()].map(|family| open.offers(&family));
        assert_eq!(offered, expected, "with {setting:?}");
    }
}

#[test]
fn peer_without_capabilities_gets_plain_ipv4() {
    let rack = Rack::new();
    let (mut vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    peer.establish(open_with(Vec::new()));

    let update = peer.expect_routes();
    assert_eq!(update.announced, [net(VIP_V4)]);
    assert_eq!(
        update.attribute(attribute::NEXT_HOP),
        Some(&[192, 0, 2, 11][..])
    );

    vipd.terminate();
    for message in peer.receive_until_closed() {
        if let Message::Update(update) = message {
            assert!(update.attributes.is_empty(), "{update:?}");
        }
    }
}

#[test]
fn route_refresh_is_answered() {
    const ROUTE_REFRESH: u8 = 5;
    let rack = Rack::new();
    let (_vipd, mut peer) = rack.scripted(&config(TOR_V4, ""));
    let capabilities = vec![Capability::ipv4(), Capability::route_refresh()];
    let open = peer.establish(open_with(vec![capabilities]));
    assert!(open.offers(&Capability::route_refresh()), "{open:?}");
    let first = peer.expect_routes();

    peer.send(Message::Other(ROUTE_REFRESH, Capability::ipv4().1));

    assert_eq!(peer.expect_routes(), first);
}

fn open_with(parameters: Vec<Vec<Capability>>) -> Open {
    Open {
        parameters,
        ..tor_open()
    }
}
