//! The session's certificate authority. Its key exists in the supervisor's memory alone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cordon_policy::network::Host;
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::lock::lock;

const CACHED_LEAVES: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    leaves: Mutex<HashMap<Host, Arc<CertifiedKey>>>,
}

impl Authority {
    pub fn new() -> Result<Self, rcgen::Error> {
        let mut params = params(Vec::new(), "Cordon session authority")?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            leaves: Mutex::default(),
        })
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        self.issuer.der()
    }

    pub fn leaf(&self, host: &Host) -> Option<Arc<CertifiedKey>> {
        let mut leaves = lock(&self.leaves);
        if let Some(leaf) = leaves.get(host) {
            return Some(Arc::clone(leaf));
        }
        if leaves.len() >= CACHED_LEAVES {
            leaves.clear();
        }
        let leaf = Arc::new(self.issue(host)?);
        leaves.insert(host.clone(), Arc::clone(&leaf));
        Some(leaf)
    }

    fn issue(&self, host: &Host) -> Option<CertifiedKey> {
        // A common name holds 64 characters at most, and clients look at the alternative name.
        let mut params =
            params(vec![host.to_string()], &format!("{:.64}", host.to_string())).ok()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 verifies strictly, and wants this.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().ok()?;
        let chain = vec![params.signed_by(&key, &self.issuer).ok()?.into()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        CertifiedKey::from_der(chain, key, &super::provider()).ok()
    }
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let in_days = |days: i32| {
        let date = today.saturating_add(days.days());
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::new(names)?;
    (params.not_before, params.not_after) = (in_days(-1), in_days(365));
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    Ok(params)
}
