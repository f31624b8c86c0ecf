//! AWS's Signature Version 4, for a POST to Bedrock with no query.

use bytes::Bytes;
use hyper::Request;
use hyper::header::AUTHORIZATION;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use ring::hmac;

use super::aws::Keys;
use super::credential::secret;

/// What a URL's path may not hold as it is, by RFC 3986.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const IN_PATHS: &AsciiSet = &RESERVED.remove(b'/');
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Signs the headers that `request` has by now. `host` is what will be sent as that header.
pub fn sign(
    request: &mut Request<Bytes>,
    host: &str,
    region: &str,
    keys: &Keys,
    now: Timestamp,
) -> anyhow::Result<()> {
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    let headers = request.headers_mut();
    headers.remove(AUTHORIZATION);
    headers.insert("x-amz-date", time.parse()?);
    if let Some(token) = &keys.session {
        headers.insert("x-amz-security-token", secret(token, "the session token")?);
    }
    // A proxy may change any other.
    let is_signed =
        |name: &str| matches!(name, "accept" | "content-type") || name.starts_with("x-amz");
    let mut fields = vec![("host".to_owned(), host.to_owned())];
    for (name, value) in headers.iter().filter(|it| is_signed(it.0.as_str())) {
        let words: Vec<_> = value.to_str()?.split_whitespace().collect();
        fields.push((name.to_string(), words.join(" ")));
    }
    fields.sort();
    let names: Vec<_> = fields.iter().map(|(name, _)| name.as_str()).collect();
    let names = names.join(";");
    let lines = fields
        .iter()
        .map(|(name, value)| format!("{name}:{value}\n"));
    let lines: String = lines.collect();

    let hash = |bytes: &[u8]| hex::encode(digest(&SHA256, bytes));
    // The path is encoded a second time, as for every service but S3.
    let path = utf8_percent_encode(request.uri().path(), IN_PATHS);
    let canonical = format!("POST\n{path}\n\n{lines}\n{names}\n{}", hash(request.body()));
    let scope = format!("{}/{region}/bedrock/aws4_request", &time[..8]);
    let text = format!(
        "{ALGORITHM}\n{time}\n{scope}\n{}",
        hash(canonical.as_bytes())
    );
    // Each part of the scope keys the next, and the last keys the text.
    let first = format!("AWS4{}", keys.secret).into_bytes();
    let signature = scope.split('/').chain([&*text]).fold(first, |key, part| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        hmac::sign(&key, part.as_bytes()).as_ref().to_vec()
    });
    let proof = format!(
        "{ALGORITHM} Credential={}/{scope}, SignedHeaders={names}, Signature={}",
        keys.id,
        hex::encode(signature)
    );
    let proof = secret(&proof, "the access key's id")?;
    request.headers_mut().insert(AUTHORIZATION, proof);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is botocore's. `ci/models` compares whole requests.
    #[test]
    fn a_signature_is_that_of_the_official_sdk() {
        let host = "bedrock-runtime.eu-west-1.amazonaws.com";
        let model = "arn:aws:bedrock:eu-west-1:1:inference-profile%2Fa-v1:0";
        let url = format!("https://{host}/model/{model}/invoke-with-response-stream");
        let request = Request::post(url).header("content-type", "application/json");
        let request = request.header("x-amzn-bedrock-trace", "a   b");
        let mut request = request.body(Bytes::from("{}")).unwrap();
        let keys = Keys {
            id: "ID".into(),
            secret: "secret".into(),
            session: Some("token".into()),
        };
        let now = "2026-01-02T03:04:05Z".parse().unwrap();
        sign(&mut request, host, "eu-west-1", &keys, now).unwrap();
        assert_eq!(
            request.headers()[AUTHORIZATION],
            "AWS4-HMAC-SHA256 Credential=ID/20260102/eu-west-1/bedrock/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date;x-amz-security-token;x-amzn-bedrock-trace, \
             Signature=17a7df9f8739227481ac65ef3406f428bb8069154428e3d2ae811ea0fe16ae1d"
        );
    }
}
