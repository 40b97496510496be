//! Connections to a real PostgreSQL.

use std::time::Duration;

use waypost_postgres::{Address, Credentials, Error, Pool};
use waypost_test_postgres::{PASSWORD, Postgres, USER};

fn pool(url: &str) -> Pool {
    let address = Address::parse(url, &Credentials::default()).unwrap();
    Pool::new(address, 2, Duration::from_secs(60))
}

async fn refusal(url: &str) -> String {
    match pool(url).execute("SELECT 1").await {
        Err(Error::Refused(sentence)) => sentence,
        other => panic!("{url} was not refused: {other:?}"),
    }
}

#[tokio::test]
async fn wrong_logins_and_untrusted_certificates_are_refused_without_the_password() {
    let mut server = Postgres::start();
    let url = server.url();
    let jdbc = format!("{}?user={USER}", server.jdbc_url());
    let with_password = format!("{jdbc}&password={PASSWORD}");
    pool(&with_password).execute("SELECT 1").await.unwrap();

    let wrong = refusal(&url.replace(PASSWORD, "not-this-one")).await;
    assert!(wrong.contains("correct the user or password"), "{wrong}");
    assert!(!wrong.contains("not-this-one"));
    let missing = refusal(&format!("{url}_absent")).await;
    assert!(missing.contains("createdb") && !missing.contains(PASSWORD));
    assert!(refusal(&jdbc).await.contains("asks for a password"));
    let plain = refusal(&format!("{url}?sslmode=require")).await;
    assert!(plain.contains("turn on `ssl`"), "{plain}");

    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let other = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    server.require_tls(&own.cert.pem(), &own.signing_key.serialize_pem());
    let folder = tempfile::tempdir().unwrap();
    let [own, other] = [("own", own), ("other", other)].map(|(name, made)| {
        let path = folder.path().join(name);
        std::fs::write(&path, made.cert.pem()).unwrap();
        format!("sslrootcert={}", path.display())
    });
    let by_name = url.replace("127.0.0.1", "localhost");
    for admitted in [
        url.clone(),
        format!("{url}?sslmode=require"),
        format!("{url}?sslmode=verify-ca&{own}"),
        format!("{by_name}?sslmode=verify-full&{own}"),
    ] {
        pool(&admitted).execute("SELECT 1").await.unwrap();
    }
    for untrusted in [
        format!("{url}?sslmode=verify-full&{own}"),
        format!("{url}?sslmode=require&{other}"),
        format!("{with_password}&ssl=true"),
    ] {
        assert!(refusal(&untrusted).await.contains("certificate"));
    }
    let unencrypted = refusal(&format!("{url}?sslmode=disable")).await;
    assert!(unencrypted.contains("pg_hba.conf"));
}

#[tokio::test]
async fn pool_skips_a_standby_until_it_is_promoted() {
    let mut primary = Postgres::start();
    let standby = primary.synchronous_standby();
    let pool = pool(&Postgres::url_through(&[standby.port(), primary.port()]));
    pool.execute("CREATE TABLE t AS SELECT 7 AS n")
        .await
        .unwrap();

    primary.stop();
    let outage = pool.execute("SELECT 1").await;
    assert!(matches!(outage, Err(Error::Unavailable { .. })));

    standby.promote();
    let rows = pool.query("SELECT n FROM t", &[]).await.unwrap();
    assert_eq!(rows[0].get::<_, i32>(0), 7);
}
