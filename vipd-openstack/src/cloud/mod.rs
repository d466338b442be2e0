//! A client for the parts of OpenStack's APIs that are needed here.

mod error;
mod http;
mod keystone;
pub mod neutron;
pub mod octavia;

use std::{collections::HashSet, sync::Arc, time::Instant};

use reqwest::{Method, StatusCode, Url, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub use self::error::Error;
use self::{http::Answer, keystone::Session};
use crate::config::Credentials;

const MAX_PAGES: usize = 100_000;

/// Cheap to clone. It signs in when it has to, and never repeats a call that may have taken effect.
#[derive(Clone)]
pub struct Cloud(Arc<Shared>);

struct Shared {
    client: reqwest::Client,
    credentials: Credentials,
    session: Mutex<Option<Arc<Session>>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Octavia,
    Neutron,
}

/// A kind of thing that an API keeps.
pub trait Resource: DeserializeOwned {
    const SERVICE: Service;
    /// In its collection's path; `{}` stands for its parent's ID.
    const PATH: &[&str];
    /// The keys that one, and a list, are wrapped in.
    const NAMES: [&str; 2];
}

/// How one resource refers to another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ref {
    pub id: String,
}

/// The resources of one kind.
pub struct Collection<'a, R> {
    cloud: &'a Cloud,
    path: Vec<&'a str>,
    kind: std::marker::PhantomData<fn() -> R>,
}

/// One call.
pub struct Call<'a> {
    pub method: Method,
    pub service: Service,
    /// From the endpoint on, the version included.
    pub path: Vec<&'a str>,
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<Value>,
    /// Neutron refuses the call with 412 unless the resource has this revision.
    pub revision: Option<u64>,
}

/// Makes ring the process's TLS provider, for this client and for Kubernetes'.
pub fn install_crypto() {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with no cmake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl Cloud {
    /// Reads the TLS files, and makes no call.
    pub fn new(credentials: Credentials) -> Result<Self, Error> {
        let client = http::client(&credentials)?;
        Ok(Self(Arc::new(Shared {
            client,
            credentials,
            session: Mutex::default(),
        })))
    }

    pub fn all<R: Resource>(&self) -> Collection<'_, R> {
        self.under("")
    }

    /// For resources that live under another, as members do under their pool.
    pub fn under<'a, R: Resource>(&'a self, parent_id: &'a str) -> Collection<'a, R> {
        let path = R::PATH
            .iter()
            .map(|&segment| if segment == "{}" { parent_id } else { segment });
        Collection {
            cloud: self,
            path: path.collect(),
            kind: std::marker::PhantomData,
        }
    }

    /// The project that the credentials are for. An admin's lists hold other projects' resources too.
    pub async fn project_id(&self) -> Result<String, Error> {
        Ok(self.session(None).await?.project_id.clone())
    }

    pub async fn endpoint(&self, service: Service) -> Result<Url, Error> {
        self.session(None)
            .await?
            .endpoint(service, &self.0.credentials)
    }

    /// For the calls that [`Collection`] lacks. Returns the body, or null if there is none.
    pub async fn call(&self, call: Call<'_>) -> Result<Value, Error> {
        Ok(self.send(call).await?.json)
    }

    async fn send(&self, call: Call<'_>) -> Result<Answer, Error> {
        let session = self.session(None).await?;
        match self.send_in(&session, &call).await {
            // The token was revoked, so the call had no effect.
            Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
                self.send_in(&*self.session(Some(&session)).await?, &call)
                    .await
            }
            answer => answer,
        }
    }

    async fn send_in(&self, session: &Session, call: &Call<'_>) -> Result<Answer, Error> {
        let mut url = http::join(
            &session.endpoint(call.service, &self.0.credentials)?,
            call.path.iter().copied(),
        )?;
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(call.query);
        }
        let mut request = (self.0.client.request(call.method.clone(), url))
            .header("x-auth-token", &session.token)
            .header(header::ACCEPT, "application/json");
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        if let Some(revision) = call.revision {
            request = request.header(header::IF_MATCH, format!("revision_number={revision}"));
        }
        http::send(
            &self.0.client,
            request
                .build()
                .map_err(|error| Error::Setup(error.to_string()))?,
        )
        .await
    }

    /// A session that is neither about to expire nor the `rejected` one.
    async fn session(&self, rejected: Option<&Arc<Session>>) -> Result<Arc<Session>, Error> {
        let mut current = self.0.session.lock().await;
        current.take_if(|session| rejected.is_some_and(|rejected| Arc::ptr_eq(session, rejected)));
        if let Some(session) = current
            .as_ref()
            .filter(|session| Instant::now() < session.renew_at)
        {
            return Ok(session.clone());
        }
        match keystone::sign_in(&self.0.client, &self.0.credentials).await {
            Ok(session) => Ok(current.insert(session.into()).clone()),
            // While Keystone is away, the old token may still do.
            Err(error) => current.clone().ok_or(Error::SignIn(error.into())),
        }
    }
}

impl Service {
    fn catalog_type(self) -> &'static str {
        match self {
            Self::Octavia => "load-balancer",
            Self::Neutron => "network",
        }
    }
}

impl<'a> Call<'a> {
    pub fn new(method: Method, service: Service, path: impl Into<Vec<&'a str>>) -> Self {
        Self {
            method,
            service,
            path: path.into(),
            query: &[],
            body: None,
            revision: None,
        }
    }
}

impl<R: Resource> Collection<'_, R> {
    /// All pages, or an error: a list that failed part of the way never reads as a short one.
    pub async fn list(&self, filters: &[(&str, &str)]) -> Result<Vec<R>, Error> {
        let plural = R::NAMES[1];
        let (mut items, mut markers) = (Vec::new(), HashSet::new());
        let mut marker: Option<String> = None;
        loop {
            // Octavia's own link to the next page drops the filters, so only its marker is used.
            let query = [
                filters,
                marker
                    .as_deref()
                    .map(|marker| ("marker", marker))
                    .as_slice(),
            ]
            .concat();
            let mut answer = self
                .cloud
                .send(Call {
                    query: &query,
                    ..self.call(Method::GET, None)
                })
                .await?;
            items.extend(answer.take::<Vec<R>>(plural)?);
            let links = answer.json[format!("{plural}_links")].as_array();
            let Some(next) =
                links.and_then(|links| links.iter().find(|link| link["rel"] == "next"))
            else {
                return Ok(items);
            };
            marker = marker_in(next)
                .filter(|marker| markers.len() < MAX_PAGES && markers.insert(marker.clone()));
            if marker.is_none() {
                return Err(answer.garbled("its pages have no end"));
            }
        }
    }

    /// `None` if it does not exist.
    pub async fn get(&self, id: &str) -> Result<Option<R>, Error> {
        match self.cloud.send(self.call(Method::GET, Some(id))).await {
            Err(error) if error.is_not_found() => Ok(None),
            answer => answer?.take(R::NAMES[0]).map(Some),
        }
    }

    pub async fn create(&self, fields: Value) -> Result<R, Error> {
        self.write(self.call(Method::POST, None), fields).await
    }

    pub async fn update(&self, id: &str, fields: Value) -> Result<R, Error> {
        self.write(self.call(Method::PUT, Some(id)), fields).await
    }

    /// Fails with 412 if someone else has changed it since it had this revision.
    pub async fn update_revision(
        &self,
        id: &str,
        revision: u64,
        fields: Value,
    ) -> Result<R, Error> {
        self.write(
            Call {
                revision: Some(revision),
                ..self.call(Method::PUT, Some(id))
            },
            fields,
        )
        .await
    }

    /// Makes these the whole collection, as Octavia allows for members.
    pub async fn replace(&self, items: Vec<Value>) -> Result<(), Error> {
        let body = Some(json!({ R::NAMES[1]: items }));
        self.cloud
            .send(Call {
                body,
                ..self.call(Method::PUT, None)
            })
            .await
            .map(drop)
    }

    /// One that is already gone is no error.
    pub async fn delete(&self, id: &str, options: &[(&str, &str)]) -> Result<(), Error> {
        match self
            .cloud
            .send(Call {
                query: options,
                ..self.call(Method::DELETE, Some(id))
            })
            .await
        {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    async fn write(&self, call: Call<'_>, fields: Value) -> Result<R, Error> {
        let body = Some(json!({ R::NAMES[0]: fields }));
        self.cloud
            .send(Call { body, ..call })
            .await?
            .take(R::NAMES[0])
    }

    fn call<'a>(&'a self, method: Method, id: Option<&'a str>) -> Call<'a> {
        Call::new(method, R::SERVICE, [&self.path, id.as_slice()].concat())
    }
}

fn marker_in(link: &Value) -> Option<String> {
    let url: Url = link["href"].as_str()?.parse().ok()?;
    url.query_pairs()
        .find(|(key, _)| key == "marker")
        .map(|(_, marker)| marker.into_owned())
}

/// Reads null as the default, since the APIs use it for "empty".
fn or_default<'de, D: serde::Deserializer<'de>, T: Default + Deserialize<'de>>(
    value: D,
) -> Result<T, D::Error> {
    Option::deserialize(value).map(Option::unwrap_or_default)
}

macro_rules! resource {
    ($kind:ty, $service:ident, $path:expr, $names:expr) => {
        impl $crate::cloud::Resource for $kind {
            const SERVICE: $crate::cloud::Service = $crate::cloud::Service::$service;
            const PATH: &[&str] = &$path;
            const NAMES: [&str; 2] = $names;
        }
    };
}
use resource;
