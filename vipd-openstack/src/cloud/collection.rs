//! Lists, reads and writes the resources of one kind.

use std::{collections::HashSet, marker::PhantomData};

use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::{Call, Cloud, Error, Resource, http::Answer};

const MAX_PAGES: usize = 100_000;
const MAX_RESTARTS: usize = 3;

/// The resources of one kind.
pub struct Collection<'a, R> {
    cloud: &'a Cloud,
    path: Vec<&'a str>,
    kind: PhantomData<fn() -> R>,
}

impl Cloud {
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
            kind: PhantomData,
        }
    }
}

impl<R: Resource> Collection<'_, R> {
    /// All pages, or an error: a list that failed part of the way never reads as a short one.
    pub async fn list(&self, filters: &[(&str, &str)]) -> Result<Vec<R>, Error> {
        let (mut items, mut markers) = (Vec::new(), HashSet::new());
        let (mut marker, mut restarts) = (None, 0);
        loop {
            let mut answer = match self.page(filters, marker.as_deref()).await {
                Err(error)
                    if marker.is_some() && lost_marker(&error) && restarts < MAX_RESTARTS =>
                {
                    (marker, restarts) = (None, restarts + 1);
                    items.clear();
                    markers.clear();
                    continue;
                }
                answer => answer?,
            };
            items.extend(answer.take::<Vec<R>>(R::NAMES[1])?);
            let links = answer.json[format!("{}_links", R::NAMES[1])].as_array();
            let Some(next) = links
                .into_iter()
                .flatten()
                .find(|link| link["rel"] == "next")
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

    /// Only the project's own. An admin's lists hold every project's, whose users choose their
    /// own names and tags.
    pub async fn list_own(self, filters: &[(&str, &str)]) -> Result<Vec<R>, Error> {
        let project = self.cloud.project_id().await?;
        self.list(&[&[("project_id", project.as_str())], filters].concat())
            .await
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

    /// Octavia's own link to the next page drops the filters, so only its marker is used.
    async fn page(&self, filters: &[(&str, &str)], marker: Option<&str>) -> Result<Answer, Error> {
        let marker = marker.map(|marker| ("marker", marker));
        let query = &[filters, marker.as_slice()].concat();
        let call = self.call(Method::GET, None);
        self.cloud.send(Call { query, ..call }).await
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

/// What Octavia, and what Neutron, say when the last item of the page before has been deleted.
fn lost_marker(error: &Error) -> bool {
    matches!(
        error.status(),
        Some(StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND)
    )
}
