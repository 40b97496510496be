//! The domain secret, by which servers know each other.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;

use crate::text::{self, FileError};

const MIN_SECRET_BYTES: usize = 16;

/// A secret file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the domain secret in `{}` is shorter than {MIN_SECRET_BYTES} characters; make one with `jmadmin secure`", .0.display())]
    TooShort(PathBuf),
}

/// The secret never leaves a process: only signatures do, each good for one purpose.
#[derive(Clone)]
pub struct DomainSecret(hmac::Key);

impl std::fmt::Debug for DomainSecret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("DomainSecret(hidden)")
    }
}

impl DomainSecret {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// Reads a secret file, ignoring white space round the secret.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SecretError> {
        let path = path.as_ref();
        let secret = text::read_file(path)?;
        if secret.trim().len() < MIN_SECRET_BYTES {
            return Err(SecretError::TooShort(path.to_owned()));
        }
        warn_unless_private(path);
        Ok(Self::new(secret.trim()))
    }

    /// HMAC-SHA-256 of `purpose`, a zero byte and `message`, in URL-safe Base64 without padding.
    pub fn sign(&self, purpose: &str, message: &[u8]) -> String {
        URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, &signed_bytes(purpose, message)))
    }

    /// Checks, in constant time, what [`sign`](Self::sign) gave.
    pub fn verify(&self, purpose: &str, message: &[u8], signature: impl AsRef<[u8]>) -> bool {
        URL_SAFE_NO_PAD
            .decode(signature)
            .is_ok_and(|tag| hmac::verify(&self.0, &signed_bytes(purpose, message), &tag).is_ok())
    }
}

fn signed_bytes(purpose: &str, message: &[u8]) -> Vec<u8> {
    [purpose.as_bytes(), b"\0", message].concat()
}

/// `N` bytes from the system's secure generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    ring::rand::generate(&ring::rand::SystemRandom::new())
        .map(ring::rand::Random::expose)
        .expect("the system has a source of randomness")
}

/// 128 random bits in hexadecimal.
pub fn random_id() -> String {
    text::hex(&random_bytes::<16>())
}

/// Warns of a secret, password or key that every user of the machine can read.
pub fn warn_unless_private(path: &Path) {
    #[cfg(unix)]
    if path
        .metadata()
        .is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o004 != 0)
    {
        tracing::warn!(
            "every user can read `{}`; run `chmod 600` on it",
            path.display()
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_secret_purpose_and_message() {
        let secret = DomainSecret::new("one");
        let signature = secret.sign("locator", b"hello");
        assert!(secret.verify("locator", b"hello", &signature));
        assert!(!secret.verify("naming", b"hello", &signature));
        assert!(!secret.verify("locator", b"hullo", &signature));
        assert!(!secret.verify("locator", b"hello", ""));
        assert!(!DomainSecret::new("two").verify("locator", b"hello", &signature));
    }
}
