//! Checks SSH signatures (OpenSSH's PROTOCOL.sshsig) with the cryptography that TLS uses too.

use ring::signature::{self as scheme, RsaPublicKeyComponents, UnparsedPublicKey};
use ssh_key::encoding::Decoder;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, EcdsaCurve, HashAlg, Mpint, PublicKey, SshSig};

const KINDS: &str = "use an Ed25519, ECDSA (P-256 or P-384) or RSA key of 2,048 bits or more";

/// A line of a `.pub` file.
pub fn public_key(text: &str) -> Result<PublicKey, String> {
    let key = PublicKey::from_openssh(text.trim());
    let key = key.map_err(|_| "write the line of a .pub file, as in \"ssh-ed25519 AAAA…\"")?;
    check_kind(key.key_data())?;
    Ok(key)
}

fn check_kind(key: &KeyData) -> Result<(), String> {
    match key {
        KeyData::Ed25519(_) => Ok(()),
        KeyData::Ecdsa(key) if key.curve() != EcdsaCurve::NistP521 => Ok(()),
        KeyData::Rsa(key) if (2048..=8192).contains(&key.key_size()) => Ok(()),
        _ => Err(format!(
            "this {} key is not supported: {KINDS}",
            key.algorithm()
        )),
    }
}

/// Whether the key that `signature` carries has signed `message` for `namespace`.
pub fn verify(signature: &SshSig, namespace: &str, message: &[u8]) -> Result<(), String> {
    check_kind(signature.public_key())?;
    if signature.namespace() != namespace {
        return Err(format!("its signature is not in the namespace {namespace}"));
    }
    let signed = SshSig::signed_data(namespace, signature.hash_alg(), message);
    match signed.ok().and_then(|signed| check(signature, &signed)) {
        Some(()) => Ok(()),
        None => Err("it was changed after it was signed".to_owned()),
    }
}

fn check(signature: &SshSig, signed: &[u8]) -> Option<()> {
    let bytes = signature.signature_bytes();
    let verified = match (signature.public_key(), signature.algorithm()) {
        (KeyData::Ed25519(key), Algorithm::Ed25519) => {
            UnparsedPublicKey::new(&scheme::ED25519, key.0).verify(signed, bytes)
        }
        (KeyData::Ecdsa(key), Algorithm::Ecdsa { curve }) if curve == key.curve() => {
            let (scheme, width) = match curve {
                EcdsaCurve::NistP256 => (&scheme::ECDSA_P256_SHA256_FIXED, 32),
                _ => (&scheme::ECDSA_P384_SHA384_FIXED, 48),
            };
            UnparsedPublicKey::new(scheme, key.as_sec1_bytes())
                .verify(signed, &fixed(bytes, width)?)
        }
        (KeyData::Rsa(key), Algorithm::Rsa { hash: Some(hash) }) => {
            let scheme = match hash {
                HashAlg::Sha256 => &scheme::RSA_PKCS1_2048_8192_SHA256,
                _ => &scheme::RSA_PKCS1_2048_8192_SHA512,
            };
            let [n, e] = [key.n(), key.e()].map(Mpint::as_bytes);
            RsaPublicKeyComponents { n, e }.verify(scheme, signed, bytes)
        }
        _ => return None,
    };
    verified.ok()
}

/// The two `mpint`s of RFC 5656, each as `width` bytes.
fn fixed(pair: &[u8], width: usize) -> Option<Vec<u8>> {
    let mut pair = Decoder::from_bytes(pair).ok()?;
    let mut both = vec![0; 2 * width];
    for integer in both.chunks_mut(width) {
        pair.read_mpint_bytes(integer).ok()?;
    }
    pair.finish(both).ok()
}
