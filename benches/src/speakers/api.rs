//! The gRPC APIs of vipd and GoBGP, both on a Unix socket.

use std::{net::Ipv4Addr, time::Duration};

use lab::{Host, eventually_ok};
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, client::Grpc};
use tonic_prost::ProstCodec;
use vipd_proto::{Client, v1};

use super::{config::Daemon, rig::Rig};
use crate::{Result, runtime, table};

pub(super) const SOCKET: &str = "api.sock";
const OWNER: &str = "benchmark";

pub(super) fn gobgp_target(host: &Host) -> String {
    format!("unix://{}", host.path(SOCKET).display())
}

/// An open channel.
pub(super) struct Api {
    daemon: Daemon,
    channel: Channel,
    runtime: Runtime,
}

impl Api {
    pub(super) fn connect(rig: &Rig) -> Result<Self> {
        let (runtime, endpoint) = (runtime()?, Endpoint::from_shared(gobgp_target(&rig.node))?);
        let channel = eventually_ok("the API answers", || runtime.block_on(endpoint.connect()));
        Ok(Self {
            daemon: rig.daemon,
            channel,
            runtime,
        })
    }

    pub(super) fn announce(&self, vip: Ipv4Addr, lease: Option<Duration>) -> Result<()> {
        if self.daemon == Daemon::GoBgp {
            return self.call_gobgp(
                "AddPath",
                vec![AddPaths {
                    paths: vec![Path::to(vip)],
                }],
            );
        }
        let routes = vec![v1::RouteGroup {
            prefixes: vec![vip.to_string()],
            ..Default::default()
        }];
        let request = v1::AnnounceRequest {
            owner: OWNER.into(),
            routes,
            ttl: lease.map(TryInto::try_into).transpose()?,
        };
        self.runtime.block_on(self.vipd().announce(request))?;
        Ok(())
    }

    pub(super) fn withdraw(&self, vip: Ipv4Addr) -> Result<()> {
        if self.daemon == Daemon::GoBgp {
            return self.call_gobgp(
                "DeletePath",
                vec![DeletePath {
                    path: Some(Path::to(vip)),
                }],
            );
        }
        let request = v1::WithdrawRequest {
            owner: OWNER.into(),
            prefixes: vec![vip.to_string()],
        };
        self.runtime.block_on(self.vipd().withdraw(request))?;
        Ok(())
    }

    pub(super) fn learned_by_vipd(&self) -> Result<u32> {
        let peers = self
            .runtime
            .block_on(self.vipd().list_peers(v1::ListPeersRequest::default()))?;
        Ok(peers
            .get_ref()
            .peers
            .iter()
            .map(|peer| peer.received)
            .sum::<u64>()
            .try_into()?)
    }

    /// GoBGP's config has no place for routes.
    pub(super) fn load_gobgp(&self, vips: u32) -> Result<()> {
        let paths = Vec::from_iter((0..vips).map(table::vip).map(Path::to));
        let batches = Vec::from_iter(paths.chunks(1000).map(|paths| AddPaths {
            paths: paths.to_vec(),
        }));
        // Its API is up before its config is read.
        eventually_ok("GoBGP takes routes", || {
            self.call_gobgp("AddPathStream", batches.clone())
        });
        Ok(())
    }

    fn vipd(&self) -> Client {
        Client::new(self.channel.clone())
    }

    /// On the wire, a unary call is a stream of one message.
    fn call_gobgp<M: prost::Message + 'static>(
        &self,
        method: &str,
        messages: Vec<M>,
    ) -> Result<()> {
        let mut grpc = Grpc::new(self.channel.clone());
        let path = format!("/apipb.GobgpApi/{method}").parse()?;
        self.runtime.block_on(async {
            grpc.ready().await?;
            let request = Request::new(tokio_stream::iter(messages));
            grpc.client_streaming(request, path, ProstCodec::<M, ()>::default())
                .await?;
            Ok(())
        })
    }
}

/// `AddPathStreamRequest`, or with one path `AddPathRequest`. These have only the fields in use.
#[derive(Clone, prost::Message)]
struct AddPaths {
    #[prost(message, repeated, tag = "3")]
    paths: Vec<Path>,
}

#[derive(Clone, prost::Message)]
struct DeletePath {
    #[prost(message, optional, tag = "4")]
    path: Option<Path>,
}

#[derive(Clone, prost::Message)]
struct Path {
    #[prost(message, optional, tag = "9")]
    family: Option<Family>,
    #[prost(bytes = "vec", tag = "20")]
    nlri: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "21")]
    attributes: Vec<Vec<u8>>,
}

#[derive(Clone, prost::Message)]
struct Family {
    #[prost(int32, tag = "1")]
    afi: i32,
    #[prost(int32, tag = "2")]
    safi: i32,
}

impl Path {
    fn to(vip: Ipv4Addr) -> Self {
        let (origin_igp, next_hop_self) = (vec![0x40, 1, 1, 0], vec![0x40, 3, 4, 0, 0, 0, 0]);
        Self {
            family: Some(Family { afi: 1, safi: 1 }),
            nlri: [&[32], &vip.octets()[..]].concat(),
            attributes: vec![origin_igp, next_hop_self],
        }
    }
}
