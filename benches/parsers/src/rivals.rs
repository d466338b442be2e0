//! The other parsers. All but routecore build the whole message when they decode it.

pub use {
    bgpkit::Bgpkit, netgauze::NetGauze, route_core::Routecore, rustbgpd::Rustbgpd, zetta::Zetta,
};

mod route_core {
    use bytes::Bytes;
    use routecore::bgp::message::{SessionConfig, UpdateMessage, update_builder::UpdateBuilder};
    use routecore::bgp::nlri::afisafi::Ipv4UnicastNlri;
    use routecore::bgp::path_attributes::WireformatPathAttribute as Attribute;

    use crate::{Parser, touch};

    pub struct Routecore {
        config: SessionConfig,
        /// Whether lists are read through its accessors, which search but do not allocate.
        in_place: bool,
    }

    impl Routecore {
        pub fn new(in_place: bool) -> Self {
            Self {
                config: SessionConfig::modern(),
                in_place,
            }
        }
    }

    impl Parser for Routecore {
        type Owned = Option<UpdateBuilder<Vec<u8>, Ipv4UnicastNlri>>;

        fn decode(&mut self, update: &Bytes) -> Option<usize> {
            let update = UpdateMessage::from_octets(&update[..], &self.config).ok()?;
            for attribute in update.path_attributes().ok()? {
                match attribute.ok()? {
                    Attribute::AsPath(_) if self.in_place => {
                        update.aspath().ok()??.hops().for_each(touch)
                    }
                    Attribute::StandardCommunities(_) if self.in_place => {
                        update.communities().ok()??.for_each(touch)
                    }
                    other => touch(other.to_owned().ok()?),
                }
            }
            update.conventional_withdrawals().ok()?.for_each(touch);
            Some(update.conventional_announcements().ok()?.map(touch).count())
        }

        fn own(&mut self, update: &Bytes) -> Option<Self::Owned> {
            let update = UpdateMessage::from_octets(&update[..], &self.config).ok()?;
            let mut builder =
                UpdateBuilder::from_update_message(&update, &self.config, Vec::new()).ok()?;
            builder.add_announcements_from_pdu::<&[u8], &[u8]>(&update, &self.config);
            builder
                .set_nexthop(update.conventional_next_hop().ok()??)
                .ok()?;
            Some(Some(builder))
        }

        fn encode(&mut self, update: &mut Self::Owned, out: &mut Vec<u8>) -> Option<()> {
            for message in update.take()?.into_messages(&self.config).ok()? {
                out.extend_from_slice(message.as_ref());
            }
            Some(())
        }
    }
}

mod bgpkit {
    use bgpkit_parser::bgp::parse_bgp_message;
    use bgpkit_parser::models::{AsnLength, BgpMessage};
    use bytes::Bytes;

    use crate::{Parser, touch};

    pub struct Bgpkit;

    impl Parser for Bgpkit {
        type Owned = BgpMessage;

        fn decode(&mut self, update: &Bytes) -> Option<usize> {
            let BgpMessage::Update(update) = self.own(update)? else {
                return None;
            };
            touch(&update);
            Some(update.announced_prefixes.iter().map(touch).count())
        }

        fn own(&mut self, update: &Bytes) -> Option<BgpMessage> {
            parse_bgp_message(&mut update.clone(), false, &AsnLength::Bits32).ok()
        }

        fn encode(&mut self, update: &mut BgpMessage, out: &mut Vec<u8>) -> Option<()> {
            out.extend_from_slice(&update.encode(AsnLength::Bits32).ok()?);
            Some(())
        }
    }
}

mod netgauze {
    use bytes::Bytes;
    use netgauze_bgp_pkt::{BgpMessage, wire::deserializer::BgpParsingContext};
    use netgauze_parse_utils::{WritablePdu, reader::SliceReader, traits::ParseFromWithOneInput};

    use crate::{Parser, touch};

    #[derive(Default)]
    pub struct NetGauze(BgpParsingContext);

    impl Parser for NetGauze {
        type Owned = BgpMessage;

        fn decode(&mut self, update: &Bytes) -> Option<usize> {
            let BgpMessage::Update(update) = self.own(update)? else {
                return None;
            };
            touch(&update);
            Some(update.nlri().iter().map(touch).count())
        }

        fn own(&mut self, update: &Bytes) -> Option<BgpMessage> {
            BgpMessage::parse(&mut SliceReader::new(update), &mut self.0).ok()
        }

        fn encode(&mut self, update: &mut BgpMessage, out: &mut Vec<u8>) -> Option<()> {
            update.write(out).ok()
        }
    }
}

mod zetta {
    use bytes::Bytes;
    use zettabgp::prelude::*;

    use crate::{Parser, touch};

    const HEADER_LEN: usize = 19;

    pub struct Zetta {
        session: BgpSessionParams,
        buffer: Vec<u8>,
    }

    impl Zetta {
        pub fn new() -> Self {
            let capabilities = vec![BgpCapability::SafiIPv4u, BgpCapability::CapASN32(64512)];
            let id = [192, 0, 2, 11].into();
            let session =
                BgpSessionParams::new(64512, 180, BgpTransportMode::IPv4, id, capabilities);
            Self {
                session,
                buffer: vec![0; 65_535],
            }
        }
    }

    impl Parser for Zetta {
        type Owned = BgpUpdateMessage;

        fn decode(&mut self, update: &Bytes) -> Option<usize> {
            let update = self.own(update)?;
            touch(&update);
            let BgpAddrs::IPV4U(prefixes) = &update.updates else {
                return None;
            };
            Some(prefixes.iter().map(touch).count())
        }

        fn own(&mut self, update: &Bytes) -> Option<BgpUpdateMessage> {
            self.session.decode_message_head(update).ok()?;
            let mut message = BgpUpdateMessage::new();
            message
                .decode_from(&self.session, &update[HEADER_LEN..])
                .ok()?;
            Some(message)
        }

        fn encode(&mut self, update: &mut BgpUpdateMessage, out: &mut Vec<u8>) -> Option<()> {
            let body = update
                .encode_to(&self.session, &mut self.buffer[HEADER_LEN..])
                .ok()?;
            let length = self
                .session
                .prepare_message_buf(&mut self.buffer, BgpMessageType::Update, body)
                .ok()?;
            out.extend_from_slice(&self.buffer[..length]);
            Some(())
        }
    }
}

mod rustbgpd {
    use bytes::Bytes;
    use rustbgpd_wire::{Ipv4UnicastMode, Message, ParsedUpdate, UpdateMessage, decode_message};

    use crate::{Parser, touch};

    pub struct Rustbgpd;

    impl Parser for Rustbgpd {
        type Owned = ParsedUpdate;

        fn decode(&mut self, update: &Bytes) -> Option<usize> {
            let update = self.own(update)?;
            touch(&update);
            Some(update.announced.iter().map(touch).count())
        }

        fn own(&mut self, update: &Bytes) -> Option<ParsedUpdate> {
            let Message::Update(update) = decode_message(&mut update.clone(), 4096).ok()? else {
                return None;
            };
            update.parse(true, false, &[]).ok()
        }

        fn encode(&mut self, update: &mut ParsedUpdate, out: &mut Vec<u8>) -> Option<()> {
            let ParsedUpdate {
                announced,
                withdrawn,
                attributes,
                ..
            } = update;
            let message = UpdateMessage::try_build(
                announced,
                withdrawn,
                attributes,
                true,
                false,
                Ipv4UnicastMode::Body,
            );
            message.ok()?.encode(out).ok()
        }
    }
}
