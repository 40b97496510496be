//! Following links into other naming services.
//!
//! A forwarded lookup carries a mark for each link that it has passed. A service that is asked to
//! pass one of those again has found a loop, also when that link is only about to be bound.

use std::time::Duration;

use axum::http::HeaderMap;
use serde::de::DeserializeOwned;
use waypost_program::http_client::HttpClient;
use waypost_program::secret::DomainSecret;

use crate::protocol::GENERATION_HEADER;
use crate::{Entry, ErrorKind, Name, NamingError};

const VIA_HEADER: &str = "waypost-via";
const MAX_LINKS: usize = 8;
/// Under a client's own patience, so that it hears which link failed.
const LINK_TIMEOUT: Duration = Duration::from_secs(2);

/// One lookup on its way through links.
pub(super) struct Trail<'a> {
    http: &'a HttpClient,
    generation: String,
    marks: Vec<&'a str>,
}

impl<'a> Trail<'a> {
    pub fn new(http: &'a HttpClient, generation: String, headers: &'a HeaderMap) -> Self {
        let via = headers
            .get(VIA_HEADER)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        Self {
            http,
            generation,
            marks: via.split_whitespace().take(MAX_LINKS).collect(),
        }
    }

    /// Refuses a name that leads through a link already passed.
    pub fn check(&self, name: &Name) -> Result<(), NamingError> {
        let passed = |depth: &usize| {
            !self.marks.is_empty()
                && self
                    .marks
                    .contains(&self.mark(&name.prefix(*depth)).as_str())
        };
        match (1..=name.components().len()).find(passed) {
            Some(depth) => Err(looping(
                format!(
                    "the link `{}` leads back to itself; point it elsewhere",
                    name.prefix(depth)
                ),
                name,
                depth,
            )),
            None => Ok(()),
        }
    }

    /// Asks the linked service for the rest of `name`. Gives its answer, and the name there.
    pub async fn follow<T: DeserializeOwned>(
        &self,
        name: &Name,
        depth: usize,
        link: &Entry,
        route: &str,
        query: &str,
    ) -> Result<(T, Name), NamingError> {
        let link_name = name.prefix(depth);
        if self.marks.len() >= MAX_LINKS {
            return Err(looping(
                format!(
                    "`{link_name}` is reached through {MAX_LINKS} links, the limit; link to its target directly"
                ),
                name,
                depth,
            ));
        }
        let target = link.target.iter().flat_map(Name::components);
        let there = Name::new(target.chain(&name.components()[depth..]))?;
        let via = format!("{} {}", self.mark(&link_name), self.marks.join(" "));
        let mut causes = Vec::new();
        for url in &link.endpoints {
            let request = self
                .http
                .get(&format!("{url}/v1/{route}/{}?{query}", there.in_url()));
            let request = request
                .header(VIA_HEADER, via.trim_end())
                .timeout(LINK_TIMEOUT)
                .max_answer_bytes(80 << 20);
            match request.send().await {
                Ok(answer) if answer.headers.contains_key(GENERATION_HEADER) => {
                    match (answer.json::<NamingError>(), answer.json()) {
                        (Ok(error), _) if error.kind != ErrorKind::Unavailable => {
                            return Err(error);
                        }
                        (_, Ok(value)) => return Ok((value, there)),
                        _ => causes.push(answer.message()),
                    }
                }
                Ok(_) => causes.push(format!("{url} did not answer as a naming service")),
                Err(error) => causes.push(error.to_string()),
            }
        }
        let message = format!(
            "cannot follow the link `{link_name}`: {}; start that naming service, or correct the link",
            causes.join(", and ")
        );
        Err(NamingError::new(ErrorKind::CannotProceed, message)
            .with_rest(name.rest(depth))
            .with_holder(link))
    }

    /// A keyed hash, only to make a mark short and this store's own.
    fn mark(&self, link: &Name) -> String {
        DomainSecret::new(&self.generation).sign("link", link.to_string().as_bytes())
    }
}

fn looping(message: String, name: &Name, depth: usize) -> NamingError {
    NamingError {
        is_loop: true,
        ..NamingError::new(ErrorKind::CannotProceed, message).with_rest(name.rest(depth))
    }
}
