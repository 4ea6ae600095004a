//! Certificates and keys, read so that a bad file is an error that names it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let certificates = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        Ok(certificates)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The authorities in the file, or else the system's.
pub fn authorities(file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

fn roots(authorities_file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    let (_, unreadable) = roots.add_parsable_certificates(authorities(authorities_file)?);
    if let Some(path) = authorities_file {
        ensure!(unreadable == 0, "{} holds a malformed certificate", path.display());
    }
    Ok(roots)
}

pub fn client_config(authorities_file: Option<&Path>) -> Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots(authorities_file)?).with_no_client_auth())
}

/// How much of a database's certificate is checked, as its own clients offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verification {
    Nothing,
    Chain,
    Name,
}

#[derive(Debug)]
struct DatabaseVerifier {
    verification: Verification,
    roots: RootCertStore,
    /// A server that shows one of these very certificates needs no other check.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for DatabaseVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.verification != Verification::Nothing && !self.pinned.contains(own) {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(
                &own,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.verification == Verification::Name {
                verify_server_name(&own, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// `identity` names the client's certificate and its key.
pub fn database_config(
    verification: Verification,
    authorities_file: Option<&Path>,
    identity: Option<&(PathBuf, PathBuf)>,
) -> Result<ClientConfig> {
    let verifier = DatabaseVerifier {
        verification,
        roots: if verification == Verification::Nothing {
            RootCertStore::empty()
        } else {
            roots(authorities_file)?
        },
        pinned: authorities_file.map(certificates).transpose()?.unwrap_or_default(),
        algorithms: provider().signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some((own, key)) => builder.with_client_auth_cert(certificates(own)?, private_key(key)?)?,
        None => builder.with_no_client_auth(),
    })
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .with_context(|| format!("cannot read a private key from {}", path.display()))
}

/// Pingora's choice, which every library then finds as the process's default.
pub fn provider() -> Arc<CryptoProvider> {
    pingora_core::tls::install_default_crypto_provider();
    CryptoProvider::get_default().expect("one was just installed").clone()
}

pub fn server_config(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let key = private_key(key)?;
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let mut config = builder
        .with_single_cert(certificates(certificate)?, key)
        .context("the certificate and the key do not go together")?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
    Ok(Arc::new(config))
}
