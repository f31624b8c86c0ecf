//! `WebFetch` and `WebSearch`.

use std::io::ErrorKind;

use anyhow::{bail, ensure};
use cordon_protocol::agent::Request;
use encoding_rs::{Encoding, UTF_8};
use serde_json::json;
use url::Url;

use super::{Call, Output, attachment};
use crate::api::Query;
use crate::calls::Refused;
use crate::files::Job;
use crate::http::{self, Response};
use crate::turn::Agent;
use crate::{items, lock, text, text_block, text_of};

const MOST_REDIRECTS: usize = 10;
/// The largest page that is read, and the most of it that the model is shown, in bytes.
const LARGEST: u64 = 10 << 20;
const LONGEST: usize = 50_000;
const MOST_SEARCHES: usize = 8;
const SEARCHER: &str = "Search the web for the query, and report briefly what the sources say.";

/// The one spelling of a URL, which the rules judge and the gateway gets.
pub fn address(text: &str) -> Result<Url, String> {
    let mut url = Url::parse(text).map_err(|error| format!("url is not a URL: {error}"))?;
    url.set_fragment(None);
    match url.scheme() {
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err("url must hold no user or password".to_owned())
        }
        "http" | "https" => Ok(url),
        _ => Err("url must start with http:// or https://".to_owned()),
    }
}

impl Agent<'_> {
    pub(super) fn fetch(&self, call: &Call) -> anyhow::Result<Output> {
        let mut url = Url::parse(call.text("url"))?;
        for _ in 0..=MOST_REDIRECTS {
            let request = Request::Page {
                url: url.to_string(),
            };
            let response = match http::send(&self.session.supervisor, &request, &self.cancel) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    bail!(Refused(format!("cordon: {error}")))
                }
                response => response?,
            };
            if !(300..400).contains(&response.status) || response.header("location").is_empty() {
                return self.show_page(&url, response);
            }
            let next = address(url.join(response.header("location"))?.as_str())
                .map_err(anyhow::Error::msg)?;
            // The rules and the person have seen this site, and no other.
            if next.origin() != url.origin()
                || !self
                    .session
                    .supervisor
                    .screen(&[], &[next.as_str()])?
                    .denied
                    .is_empty()
            {
                return Ok(Output::text(format!(
                    "The page has moved to {next}\nFetch that if you want it."
                )));
            }
            url = next;
        }
        bail!("there were more than {MOST_REDIRECTS} redirects")
    }

    fn show_page(&self, url: &Url, mut response: Response) -> anyhow::Result<Output> {
        let bytes = response.bytes(LARGEST + 1)?;
        ensure!(
            bytes.len() as u64 <= LARGEST,
            "the page is larger than {} MiB",
            LARGEST >> 20
        );
        if let Some(block) = attachment(&bytes) {
            return Ok(Output {
                content: vec![block?],
                ..Output::default()
            });
        }
        let kind = response.header("content-type").to_ascii_lowercase();
        let label = kind
            .split("charset=")
            .nth(1)
            .map(|label| label.trim_matches(['"', ';', ' ']));
        let encoding = label
            .and_then(|label| Encoding::for_label(label.as_bytes()))
            .unwrap_or(UTF_8);
        let mut page = encoding.decode(&bytes).0.into_owned();
        ensure!(!page.contains('\0'), "the page is not text, but {kind}");
        if kind.contains("html") {
            page = self.text_job(&Job::Markdown(page), &["WebFetch"])?;
        }
        let (status, page) = (response.status, self.fit(&page, LONGEST));
        ensure!(status < 400, "the server answered {status}\n{page}");
        Ok(Output {
            response: json!({"url": url.as_str(), "code": status, "result": page}),
            ..Output::text(page)
        })
    }

    /// The search has a request of its own, so that each one passes the rules and the hooks first.
    pub(super) fn search_web(&self, call: &Call) -> anyhow::Result<Output> {
        let mut tool =
            json!({"type": "web_search_20250305", "name": "web_search", "max_uses": MOST_SEARCHES});
        let mut lists = ["allowed_domains", "blocked_domains"]
            .into_iter()
            .filter(|list| !items(&call.input[list]).is_empty());
        if let Some(list) = lists.next() {
            ensure!(
                lists.next().is_none(),
                "give allowed_domains or blocked_domains, not both"
            );
            tool[list] = call.input[list].clone();
        }
        let messages = &[
            json!({"role": "user", "content": [text_block(format!("Query: {}", call.text("query")))]}),
        ];
        let query = Query {
            system: SEARCHER,
            messages,
            tools: vec![tool],
            ..Query::default()
        };
        let mut model = lock(&self.state).model.clone();
        let reply = self
            .session
            .query(&mut model, &query, &self.cancel)
            .map_err(super::contained)?;

        let searches = reply
            .content()
            .iter()
            .filter(|block| block["type"] == "web_search_tool_result");
        let results: Vec<_> = searches
            .clone()
            .flat_map(|block| items(&block["content"]))
            .collect();
        if let Some(code) = searches
            .clone()
            .find_map(|block| block["content"]["error_code"].as_str())
        {
            ensure!(!results.is_empty(), "the search failed: {code}");
        }
        let urls: Vec<_> = results.iter().map(|result| text(&result["url"])).collect();
        let denied = self.session.supervisor.screen(&[], &urls)?.denied;
        let mut report = match denied.len() {
            0 => text_of(reply.content(), ""),
            count => format!(
                "[The policy denies {count} of the sources. They are left out, and so is the summary.]"
            ),
        };
        for result in results
            .iter()
            .filter(|result| !denied.iter().any(|url| result["url"] == *url))
        {
            report += &format!("\n- {}: {}", text(&result["title"]), text(&result["url"]));
        }
        Ok(Output::text(self.fit(&report, LONGEST)))
    }
}
