//! An OpenID Connect server, which checks PKCE and takes each refresh token once.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use super::*;

pub struct Identity {
    pub server: Canned,
    pub state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// These take the place of an ID token's usual claims.
    pub claims: Value,
    pub seconds: u64,
    /// How many tokens have been given. Each has its number.
    pub issued: usize,
    pub is_revoked: bool,
    asked: HashMap<String, String>,
    has_waited: bool,
}

impl Identity {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State {
            claims: json!({}),
            seconds: 3600,
            ..State::default()
        }));
        let shared = Arc::clone(&state);
        let server =
            Canned::answering(move |_, request, out| shared.lock().unwrap().answer(request, out));
        Self { server, state }
    }

    pub fn settings(&self) -> Value {
        json!({"login": {"issuer": self.server.url() + "/realm", "clientId": "cordon"}})
    }
}

impl State {
    fn answer(&mut self, request: &Request, out: &mut dyn Write) {
        let issuer = format!("http://{}/realm", request.header("host"));
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let answer = match path {
            "/realm/.well-known/openid-configuration" => Ok(json!({
                "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/token"), "revocation_endpoint": format!("{issuer}/revoke"),
                "device_authorization_endpoint": format!("{issuer}/device"),
            })),
            "/realm/authorize" => {
                self.asked = form(query.as_bytes());
                let (to, state) = (&self.asked["redirect_uri"], &self.asked["state"]);
                let back = format!("{to}?code=c&state={state}");
                return respond(out, 302, &[("location", &back)], "");
            }
            "/realm/device" => Ok(json!({
                "device_code": "d", "user_code": "WXYZ", "verification_uri": issuer, "interval": 1,
            })),
            "/realm/token" => self.tokens(&form(&request.bytes), &issuer),
            "/realm/revoke" => {
                self.is_revoked = true;
                Ok(json!({}))
            }
            _ => Err("no_such_page"),
        };
        match answer {
            Ok(json) => respond(out, 200, &[], json.to_string()),
            Err(code) => respond(out, 400, &[], json!({"error": code}).to_string()),
        }
    }

    fn tokens(
        &mut self,
        given: &HashMap<String, String>,
        issuer: &str,
    ) -> Result<Value, &'static str> {
        let is_valid = match given["grant_type"].as_str() {
            "authorization_code" => {
                let hash = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&given["code_verifier"]));
                hash == self.asked["code_challenge"]
                    && given["redirect_uri"] == self.asked["redirect_uri"]
            }
            "refresh_token" => {
                !self.is_revoked && given["refresh_token"] == format!("refresh-{}", self.issued)
            }
            _ if !std::mem::replace(&mut self.has_waited, true) => {
                return Err("authorization_pending");
            }
            _ => given["device_code"] == "d",
        };
        if !is_valid || given["client_id"] != "cordon" {
            return Err("invalid_grant");
        }
        self.issued += 1;
        let mut claims = json!({
            "iss": issuer, "aud": ["cordon"], "exp": jiff::Timestamp::now().as_second() + 3600,
            "nonce": self.asked.get("nonce"), "email": "dev@example.com", "org_id": "ours",
        });
        for (name, value) in self.claims.as_object().unwrap() {
            claims[name] = value.clone();
        }
        let claims = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
        Ok(json!({
            "access_token": format!("access-{}", self.issued), "expires_in": self.seconds,
            "refresh_token": format!("refresh-{}", self.issued), "id_token": format!("e30.{claims}.c2ln"),
        }))
    }
}
