//! `sslmode` and its companions, with the meanings that libpq gives them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "disable" => Ok(Self::Disable),
            "allow" | "prefer" => Ok(Self::Prefer),
            "require" => Ok(Self::Require),
            "verify-ca" => Ok(Self::VerifyCa),
            "verify-full" => Ok(Self::VerifyFull),
            _ => Err(Error::Refused(
                "the PostgreSQL URL has an unknown `sslmode`; use disable, prefer, require, \
                 verify-ca or verify-full"
                    .to_owned(),
            )),
        }
    }
}

/// What a URL says of TLS.
#[derive(Default)]
pub(crate) struct TlsChoice {
    /// JDBC's `ssl=true`.
    pub asked: bool,
    pub mode: Option<Mode>,
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    fallback_roots: Option<PathBuf>,
}

impl TlsChoice {
    pub fn new(fallback_roots: Option<PathBuf>) -> Self {
        Self {
            fallback_roots,
            ..Self::default()
        }
    }

    fn mode(&self) -> Mode {
        match self.mode {
            Some(Mode::Require) if self.roots.is_some() => Mode::VerifyCa,
            Some(mode) => mode,
            None if self.asked || self.roots.is_some() => Mode::VerifyFull,
            None => Mode::Prefer,
        }
    }

    pub fn ssl_mode(&self) -> SslMode {
        match self.mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        }
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect, Error> {
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and builds quickly"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions");
        let verifier = Verifier {
            roots: (self.mode() >= Mode::VerifyCa)
                .then(|| self.trusted())
                .transpose()?,
            checks_name: self.mode() == Mode::VerifyFull,
            algorithms: builder.crypto_provider().signature_verification_algorithms,
        };
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &self.certificate {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let key_path = self.key.as_ref().unwrap_or(path);
                let key = PrivateKeyDer::from_pem_file(key_path)
                    .map_err(|cause| unreadable(key_path, &cause))?;
                builder
                    .with_client_auth_cert(certificates(path)?, key)
                    .map_err(|cause| unreadable(key_path, &cause))?
            }
        };
        Ok(MakeRustlsConnect::new(config))
    }

    fn trusted(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            match self.roots.as_ref().or(self.fallback_roots.as_ref()) {
                Some(path) if path != Path::new("system") => certificates(path)?,
                _ => rustls_native_certs::load_native_certs().certs,
            },
        );
        Ok(roots)
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| unreadable(path, &cause))?;
    if found.is_empty() {
        return Err(unreadable(path, &"it holds no certificate"));
    }
    Ok(found)
}

fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::Refused(format!(
        "cannot use {} for TLS to PostgreSQL ({cause}); name a readable PEM file",
        path.display()
    ))
}

/// Checks as much as the mode asks for. Below `verify-ca`, TLS only encrypts.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
