//! An HTTP/1.1 request.
//!
//! Every run opens one connection, which tests the listener, and leaves one open, which ends when
//! the server does. Where the server keeps connections alive, that is the one just used. Elsewhere
//! it is a spare on which nothing was said yet, and which carries the next run's request.

use std::{fmt, ops::RangeInclusive, pin::pin, time::Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{
    Method, Request, Response, Uri, Version,
    body::Incoming,
    client::conn::http1,
    header::{CONNECTION, HOST, HeaderValue},
    http::uri::PathAndQuery,
};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{
    Checker, Search,
    endpoint::{Dialer, Endpoint},
};
use crate::probe::{
    failure::{Cause, Failure, Outcome},
    hold::Hold,
    offload::MAX_READ,
    pacing::{Occasion, SETTLED},
};

const MAX_HEAD: usize = 64 * 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Http {
    pub(crate) endpoint: Endpoint,
    pub(crate) method: Method,
    pub(crate) path: PathAndQuery,
    pub(crate) statuses: Vec<RangeInclusive<u16>>,
    /// What the body must contain.
    pub(crate) expect: Vec<u8>,
    pub(crate) hold: bool,
}

impl fmt::Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, target) = (self.endpoint.scheme(), &self.endpoint.target);
        write!(f, "{scheme}://{target}{}", self.path.path())
    }
}

pub(in crate::probe) struct HttpChecker {
    http: Http,
    dialer: Dialer,
    hold: Hold,
    /// When the held connection carried its request; `None` for a spare.
    used_at: Option<Instant>,
    /// The server closes a connection after its answer, without saying so.
    closes_unannounced: bool,
}

/// A complete answer.
struct Answer {
    outcome: Outcome,
    is_kept_alive: bool,
}

impl Checker for HttpChecker {
    async fn run(&mut self, occasion: Occasion) -> Outcome {
        let outcome = self.ask_and_hold(occasion).await;
        if matches!(&outcome, Err(failure) if failure.cause == Cause::Gone) {
            self.closes_unannounced = false;
        }
        outcome
    }

    async fn connection_ended(&mut self) {
        self.hold.ended().await;
        self.closes_unannounced |= self.used_at.is_some_and(|at| at.elapsed() < SETTLED);
    }
}

impl HttpChecker {
    pub(in crate::probe) fn new(http: Http) -> Self {
        Self {
            dialer: Dialer::new(http.endpoint.clone(), b"http/1.1"),
            http,
            hold: Hold::default(),
            used_at: None,
            closes_unannounced: false,
        }
    }

    async fn ask_and_hold(&mut self, occasion: Occasion) -> Outcome {
        let spare = self.hold.release().filter(|_| self.used_at.is_none());
        self.used_at = None;
        self.dialer.prepare(occasion).await?;
        let mut fresh = self.dialer.connect(occasion).await?;
        // After a DNS change the spare leads to a server that is no longer meant.
        if let Some(mut spare) = spare.filter(|old| old.peer_addr().ok() == fresh.peer_addr().ok())
        {
            // The server may have given up on it just now; then the fresh one decides.
            if let Ok(answer) = self.ask(&mut spare).await {
                if !self.can_hold_used(&answer) {
                    self.hold.keep(fresh);
                }
                return answer.outcome;
            }
        }

        let answer = self.ask(&mut fresh).await?;
        if self.can_hold_used(&answer) {
            self.used_at = Some(Instant::now());
            self.hold.keep(fresh);
        } else if self.http.hold {
            drop(fresh);
            // Like an early run, this connect has no need of a second DNS lookup.
            self.hold.keep(self.dialer.connect(Occasion::Early).await?);
        }
        answer.outcome
    }

    fn can_hold_used(&self, answer: &Answer) -> bool {
        self.http.hold && answer.is_kept_alive && !self.closes_unannounced
    }

    async fn ask(&self, stream: &mut TcpStream) -> Result<Answer, Failure> {
        let stream = TokioIo::new(self.dialer.secure(stream).await?);
        let (mut sender, connection) = http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(MAX_HEAD)
            .handshake(stream)
            .await?;
        let response = sender.send_request(self.request());
        let mut answer = pin!(async { self.judge(response.await?).await });
        tokio::select! {
            biased;
            // Its errors reach the response too, which may also be complete already.
            _ = connection => {}
            answer = &mut answer => return answer,
        }
        Ok(Answer {
            is_kept_alive: false,
            ..answer.await?
        })
    }

    fn request(&self) -> Request<Empty<Bytes>> {
        let mut request = Request::new(Empty::new());
        *request.method_mut() = self.http.method.clone();
        *request.uri_mut() = Uri::from(self.http.path.clone());
        let headers = request.headers_mut();
        *headers = self.dialer.headers();
        if let Ok(authority) = HeaderValue::try_from(self.http.endpoint.target.authority()) {
            headers.entry(HOST).or_insert(authority);
        }
        if !self.http.hold {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        request
    }

    async fn judge(&self, response: Response<Incoming>) -> Result<Answer, Failure> {
        let (head, mut body) = response.into_parts();
        let mut search = Search::new(&self.http.expect);
        let mut room = MAX_READ;
        let mut is_whole = true;
        while is_whole && let Some(frame) = body.frame().await {
            let piece = frame?.into_data().unwrap_or_default();
            is_whole = piece.len() <= room;
            let piece = &piece[..piece.len().min(room)];
            room -= piece.len();
            search.feed(piece);
        }
        let is_good = |range: &RangeInclusive<u16>| range.contains(&head.status.as_u16());
        let outcome = match (self.http.statuses.iter().any(is_good), search.is_found) {
            (true, true) => Ok(()),
            (false, _) => {
                let reason = head.status.canonical_reason().unwrap_or_default();
                let status = format!("status {} {reason}", head.status.as_u16());
                Err(Failure::other(status.trim_end()))
            }
            _ if is_whole => Err(Failure::other("the body lacks what is expected")),
            _ => Err(Failure::other(
                "the first 1 MiB of the body lacks what is expected",
            )),
        };
        let says_close = (head.headers.get_all(CONNECTION).iter())
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"));
        Ok(Answer {
            outcome,
            is_kept_alive: is_whole && head.version == Version::HTTP_11 && !says_close,
        })
    }
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        if error.is_incomplete_message() || error.is_canceled() || error.is_closed() {
            return Self::closed();
        }
        Self::caused_by(&error)
    }
}
