//! Makes the files that a secured domain needs. It talks to no server.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::json;
use waypost_program::listen::{host_name, split_address};
use waypost_program::secret::random_bytes;
use waypost_program::{cli, text};

use super::output::Output;

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;

const EXAMPLES: &str = "\
Examples:
  jmadmin secure mq1 mq2 mq3              a folder for each host, under waypost-secure
  jmadmin secure mq1.example,10.0.0.1     one host with two names
  jmadmin secure --client app             a client certificate for the user app

Run it again to add a host or renew a certificate; the secret, the authority and the password stay.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Secure {
    /// A host that will run a server, as clients name it [default: this one]
    #[arg(value_name = "HOST[,OTHER-NAME]", value_parser = host_names)]
    hosts: Vec<HostNames>,
    /// Make a client certificate for this user; may be repeated
    #[arg(long = "client", value_name = "USER", value_parser = file_name)]
    clients: Vec<String>,
    /// Where to put the files
    #[arg(long, value_name = "DIR", default_value = "waypost-secure")]
    dir: PathBuf,
    /// How long the certificates of hosts and clients last
    #[arg(long, default_value_t = 825, value_parser = clap::value_parser!(u32).range(1..=i64::from(AUTHORITY_DAYS)))]
    days: u32,
}

/// The names of one host; the first is the one that it gives out.
#[derive(Clone)]
struct HostNames(Vec<String>);

fn host_names(text: &str) -> Result<HostNames, String> {
    let check = |name: &str| match split_address(name) {
        Ok((Some(host), None)) if !host.starts_with('.') => Ok(host.to_owned()),
        _ => Err(format!(
            "`{name}` is not a host; write a name or an IP address, without a port"
        )),
    };
    text.split(',')
        .map(check)
        .collect::<Result<_, _>>()
        .map(HostNames)
}

fn file_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with(char::is_alphanumeric) && !text.contains(['/', '\\']);
    is_plain
        .then(|| text.into())
        .ok_or("a user's name starts with a letter or digit, and has no slash")
}

/// 192 random bits, as text that needs no quoting anywhere.
pub fn random_secret() -> String {
    BASE64_URL_SAFE_NO_PAD
        .encode(random_bytes::<24>())
        .replace('-', ".")
}

impl Secure {
    pub fn run(mut self, output: Output) -> Result<()> {
        if self.hosts.is_empty() && self.clients.is_empty() {
            self.hosts
                .push(HostNames(vec![host_name().unwrap_or("localhost".into())]));
        }
        let dir = std::path::absolute(&self.dir)?;
        let authority = Authority::open(&dir)?;
        let secret = kept_or_made(&dir.join("domain.secret"))?;
        let password = kept_or_made(&dir.join("admin.password"))?;
        let mut lines = vec![
            format!("{}", text::escape(&dir.to_string_lossy())),
            "  ca.pem          the authority: give it to every client".into(),
            "  ca.key          signs certificates: keep it off the servers".into(),
            "  admin.password  for jmadmin --password-file".into(),
        ];
        for HostNames(names) in &self.hosts {
            let (host, folder) = (&names[0], dir.join(&names[0]));
            let all = names
                .iter()
                .map(String::as_str)
                .chain(["localhost", "127.0.0.1", "::1"]);
            let parameters = CertificateParams::new(all.map(String::from).collect::<Vec<_>>())?;
            authority.issue(
                parameters,
                host,
                ExtendedKeyUsagePurpose::ServerAuth,
                self.days,
                &folder,
                "host",
            )?;
            write_private(&folder.join("ca.pem"), &authority.pem)?;
            write_private(&folder.join("domain.secret"), &secret)?;
            write_private(&folder.join("admin.password"), &password)?;
            let settings = folder.join("broker.properties");
            if !settings.exists() {
                write_private(&settings, &broker_settings(host))?;
            }
            lines.push(format!("  {:<15} copy it to that host, and in it run: jmserv -config broker.properties NAME", format!("{host}/")));
        }
        for user in &self.clients {
            authority.issue(
                CertificateParams::default(),
                user,
                ExtendedKeyUsagePurpose::ClientAuth,
                self.days,
                &dir,
                &format!("client-{user}"),
            )?;
            lines.push(format!(
                "  client-{0}.pem and .key log in as the user {0}",
                text::escape(user)
            ));
        }
        match output.json {
            true => output.done(&json!({ "dir": dir, "hosts": self.hosts.iter().map(|names| &names.0[0]).collect::<Vec<_>>(), "clients": self.clients }), ""),
            false => Ok(cli::print(lines.join("\n"))?),
        }
    }
}

fn broker_settings(host: &str) -> String {
    let any = if host.contains(':') {
        "[::]"
    } else {
        "0.0.0.0"
    };
    format!(
        "# Paths are relative to the folder that jmserv is started in.\n\
         listen={any}:5671\nhttp={any}:14081\nadvertise={host}\n\
         domainSecretFile=domain.secret\nadminPwdFile=admin.password\n\
         tls.cert=host.pem\ntls.key=host.key\ntls.ca=ca.pem\n"
    )
}

struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

impl Authority {
    fn open(dir: &Path) -> Result<Self> {
        let (certificate, key) = (dir.join("ca.pem"), dir.join("ca.key"));
        let mut parameters = CertificateParams::default();
        describe(&mut parameters, "Waypost domain authority", AUTHORITY_DAYS);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if certificate.exists() && !key.exists() {
            bail!(
                "`{}` has no ca.key beside it; bring the key back, or start anew with another --dir",
                certificate.display()
            );
        }
        let key = kept_or_made_key(&key)?;
        if !certificate.exists() {
            write_private(&certificate, &parameters.self_signed(&key)?.pem())?;
        }
        Ok(Self {
            issuer: Issuer::new(parameters, key),
            pem: text::read_file(certificate)?,
        })
    }

    /// A renewal keeps the key, so that the one file that changes always matches it.
    fn issue(
        &self,
        mut parameters: CertificateParams,
        name: &str,
        purpose: ExtendedKeyUsagePurpose,
        days: u32,
        folder: &Path,
        stem: &str,
    ) -> Result<()> {
        describe(&mut parameters, name, days);
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![purpose];
        parameters.use_authority_key_identifier_extension = true;
        let key = kept_or_made_key(&folder.join(format!("{stem}.key")))?;
        write_private(
            &folder.join(format!("{stem}.pem")),
            &parameters.signed_by(&key, &self.issuer)?.pem(),
        )
    }
}

fn describe(parameters: &mut CertificateParams, name: &str, days: u32) {
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some(random_bytes::<16>().to_vec().into());
    // From yesterday, for machines whose clocks are behind.
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
}

fn kept_or_made(path: &Path) -> Result<String> {
    if !path.exists() {
        write_private(path, &format!("{}\n", random_secret()))?;
    }
    Ok(text::read_file(path)?)
}

fn kept_or_made_key(path: &Path) -> Result<KeyPair> {
    if !path.exists() {
        write_private(path, &KeyPair::generate()?.serialize_pem())?;
    }
    KeyPair::from_pem(&text::read_file(path)?)
        .with_context(|| format!("`{}` is not a PEM key; restore it", path.display()))
}

/// For the owner alone from its first byte, and replaced whole.
fn write_private(path: &Path, contents: &str) -> Result<()> {
    let write = || {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(path))?;
        let partial = path.with_extension(format!("{}.partial", std::process::id()));
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&partial)?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        std::fs::rename(partial, path)
    };
    write().with_context(|| {
        format!(
            "cannot write `{}` (choose another folder with --dir)",
            path.display()
        )
    })
}
