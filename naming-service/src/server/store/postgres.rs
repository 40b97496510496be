//! The store that several naming services share.
//!
//! Every request is one statement, so a service that stalls holds no lock, and poolers work. A commit
//! succeeds only from the revision that it was decided at, which gives each name one winner.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use waypost_postgres::tokio_postgres::types::Type;
use waypost_postgres::{Address, Credentials, Error, Pool};

use super::{Delta, FORMAT, Row, check_format, lease_key};

/// Rows that mark an unbound name are kept for at least this many commits, for other services to see.
const KEPT_REVISIONS: i64 = 1000;

const SCHEMA: &str = r#"
    CREATE SCHEMA IF NOT EXISTS waypost_naming;
    CREATE TABLE IF NOT EXISTS waypost_naming.heads (
        service text PRIMARY KEY, format bigint NOT NULL, generation text NOT NULL,
        revision bigint NOT NULL DEFAULT 0, purged bigint NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS waypost_naming.entries (
        service text, key text COLLATE "C", value text, revision bigint NOT NULL,
        renewals bigint NOT NULL DEFAULT 0, PRIMARY KEY (service, key));
    CREATE INDEX IF NOT EXISTS entries_by_revision ON waypost_naming.entries (service, revision)"#;

pub(in crate::server) struct Postgres {
    pool: Pool,
    /// Services of different names keep apart in one database.
    service: String,
}

impl Postgres {
    pub async fn open(url: &str, service: &str, ca_file: Option<PathBuf>) -> anyhow::Result<Self> {
        let address = Address::parse(
            url,
            &Credentials {
                ca_file,
                ..Credentials::default()
            },
        )?
        .named("nameserv");
        let store = Self {
            pool: Pool::new(address, 1, Duration::from_secs(20)),
            service: service.into(),
        };
        let (mut refusals, mut said) = (0, None);
        loop {
            match store.prepare().await {
                Ok(format) => return check_format(format, store.pool.address()).map(|()| store),
                // `IF NOT EXISTS` fails when another service creates the same thing at that moment.
                Err(Error::Refused(_)) if refusals < 2 => refusals += 1,
                Err(refusal @ Error::Refused(_)) => return Err(refusal.into()),
                Err(error) if said.as_ref() != Some(&error) => {
                    tracing::warn!("waiting: {}", said.insert(error))
                }
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    /// Creates what is missing, unless the format is newer, and gives the format.
    async fn prepare(&self) -> Result<i64, Error> {
        if self
            .pool
            .query(
                "SELECT 1 WHERE to_regclass('waypost_naming.heads') IS NOT NULL",
                &[],
            )
            .await?
            .is_empty()
        {
            self.pool.execute(SCHEMA).await?;
        }
        let newest = self
            .pool
            .query("SELECT max(format) FROM waypost_naming.heads", &[])
            .await?;
        let format = newest
            .first()
            .and_then(|row| row.try_get(0).ok())
            .unwrap_or(FORMAT);
        if format <= FORMAT {
            let generation = waypost_program::secret::random_id();
            let insert =
                "INSERT INTO waypost_naming.heads VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            self.pool
                .query(
                    insert,
                    &[
                        (&self.service, Type::TEXT),
                        (&FORMAT, Type::INT8),
                        (&generation, Type::TEXT),
                    ],
                )
                .await?;
        }
        Ok(format)
    }

    pub async fn changes_since(
        &self,
        generation: &str,
        revision: u64,
    ) -> anyhow::Result<Option<Delta>> {
        let select = "
            WITH head AS (
                SELECT generation, revision, format, generation <> $2 OR $3 NOT BETWEEN purged AND revision AS whole
                FROM waypost_naming.heads WHERE service = $1)
            SELECT generation, head.revision, format, whole, key, value
            FROM head LEFT JOIN waypost_naming.entries entry
                ON service = $1 AND entry.revision > (SELECT CASE WHEN whole THEN -1 ELSE $3 END FROM head)";
        let known = revision as i64;
        let rows = self
            .pool
            .query(
                select,
                &[
                    (&self.service, Type::TEXT),
                    (&generation, Type::TEXT),
                    (&known, Type::INT8),
                ],
            )
            .await?;
        let head = rows
            .first()
            .context("this service's rows have gone from the database; restart it")?;
        check_format(head.try_get(2)?, self.pool.address())?;
        let mut delta = Delta {
            generation: head.try_get(0)?,
            revision: head.try_get::<_, i64>(1)? as u64,
            whole: head.try_get(3)?,
            rows: Vec::new(),
        };
        for row in &rows {
            if let Some(key) = row.try_get(4)? {
                delta.rows.push(Row::decode(key, row.try_get(5)?)?);
            }
        }
        Ok((delta.whole || delta.revision != revision).then_some(delta))
    }

    pub async fn commit(
        &self,
        generation: &str,
        revision: u64,
        rows: Vec<(String, Option<String>)>,
    ) -> anyhow::Result<bool> {
        let write = "
            WITH head AS (
                UPDATE waypost_naming.heads SET revision = $3
                WHERE service = $1 AND generation = $2 AND revision = $3 - 1 RETURNING 1),
            written AS (
                INSERT INTO waypost_naming.entries (service, key, value, revision)
                SELECT $1, key, value, $3 FROM head, unnest($4, $5) AS given (key, value)
                ON CONFLICT (service, key) DO UPDATE SET value = excluded.value, revision = $3)
            SELECT 1 FROM head";
        let (keys, values): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let revision = revision as i64;
        let parameters = [
            (&self.service as _, Type::TEXT),
            (&generation as _, Type::TEXT),
            (&revision as _, Type::INT8),
            (&keys as _, Type::TEXT_ARRAY),
            (&values as _, Type::TEXT_ARRAY),
        ];
        let won = !self.pool.query(write, &parameters).await?.is_empty();
        if won
            && revision % KEPT_REVISIONS == 0
            && let Err(error) = self.purge(revision - KEPT_REVISIONS).await
        {
            tracing::warn!("cannot tidy the store now: {error}");
        }
        Ok(won)
    }

    async fn purge(&self, up_to: i64) -> Result<(), Error> {
        let delete = "
            WITH head AS (UPDATE waypost_naming.heads SET purged = greatest(purged, $2) WHERE service = $1 RETURNING purged)
            DELETE FROM waypost_naming.entries WHERE service = $1 AND value IS NULL AND revision <= (SELECT purged FROM head)";
        self.pool
            .query(delete, &[(&self.service, Type::TEXT), (&up_to, Type::INT8)])
            .await
            .map(drop)
    }

    pub async fn count_renewals(&self, leases: &[String]) -> anyhow::Result<()> {
        let keys: Vec<_> = leases.iter().map(|id| lease_key(id)).collect();
        let update = "UPDATE waypost_naming.entries SET renewals = renewals + 1 WHERE service = $1 AND key = ANY($2)";
        self.pool
            .query(
                update,
                &[(&self.service, Type::TEXT), (&keys, Type::TEXT_ARRAY)],
            )
            .await?;
        Ok(())
    }

    pub async fn renewals(&self) -> anyhow::Result<HashMap<String, i64>> {
        let select = "
            SELECT substr(key, length('lease:') + 1), renewals FROM waypost_naming.entries
            WHERE service = $1 AND key LIKE 'lease:%' AND value IS NOT NULL";
        let rows = self
            .pool
            .query(select, &[(&self.service, Type::TEXT)])
            .await?;
        rows.iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect()
    }
}
