//! One server's schema in a database: finding or creating it, and running statements in it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use uuid::Uuid;
use waypost_postgres::tokio_postgres::Row;
use waypost_postgres::tokio_postgres::types::{FromSql, Type};
use waypost_postgres::{Address, Parameter, Pool};

use crate::{Error, Options, Result};

const FORMAT: u32 = 1;
const PATIENCE: Duration = Duration::from_secs(15);
const UPKEEP_PATIENCE: Duration = Duration::from_secs(3600);

/// The tables' statistics swing with the backlog, and a plan cached while they were small would
/// read all of them for ever after.
const FUNCTION_OPTIONS: &str = "LANGUAGE plpgsql SET search_path = {schema}, pg_temp
    SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
    SET plan_cache_mode = force_generic_plan";

/// Each kind of work has its own connections, so that none waits behind another.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Commits,
    General,
    Lease,
    Upkeep,
}

pub(super) struct Database {
    schema: String,
    pools: [Pool; 4],
    is_closed: AtomicBool,
}

impl Database {
    pub fn new(address: Address, server: &str, options: &Options) -> Self {
        let schema = schema_name(server);
        let address = address.named(&schema);
        let pool = |size, patience| Pool::new(address.clone(), size, patience);
        Self {
            pools: [
                pool(2, PATIENCE),
                pool(options.pool_size, PATIENCE),
                pool(1, options.lease_timeout.max(Duration::from_secs(3))),
                pool(1, UPKEEP_PATIENCE),
            ],
            schema,
            is_closed: AtomicBool::new(false),
        }
    }

    pub fn description(&self) -> String {
        format!("{} (schema {})", self.pools[0].address(), self.schema)
    }

    /// Creates the store unless it exists, checks it, and answers with its id.
    pub async fn prepare(&self, server: &str) -> Result<Uuid> {
        if !self.holds_store().await? {
            let created = self.create(server).await;
            // Of brokers that start together, one creates the schema and the others fail to.
            if created.is_err() && !self.holds_store().await? {
                created?;
            }
        }
        let sql = "SELECT * FROM {schema}.store";
        let rows = self.query(Lane::General, sql, &[]).await?;
        let row = rows.first().ok_or_else(|| self.garbled())?;
        let found = self.column::<i32>(row, "format")? as u32;
        if found > FORMAT {
            return Err(Error::NewerFormat {
                store: self.description(),
                found,
                supported: FORMAT,
            });
        }
        let holder = self.text(row, "server")?;
        if holder != server {
            return Err(Error::OtherServer {
                store: self.description(),
                holder,
                wanted: server.to_owned(),
            });
        }
        Uuid::parse_str(self.column(row, "id")?).map_err(|_| self.garbled())
    }

    async fn holds_store(&self) -> Result<bool> {
        let sql = "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE nspname = $1";
        let parameters: [Parameter; _] = [(&self.schema, Type::TEXT)];
        let tables = self.query(Lane::General, sql, &parameters).await?;
        let has = |name| tables.iter().any(|row| row.get::<_, &str>(0) == name);
        match has("store") && has("destinations") {
            false if !tables.is_empty() => Err(Error::Foreign {
                store: self.description(),
            }),
            holds => Ok(holds),
        }
    }

    async fn create(&self, server: &str) -> Result<()> {
        // An administrator may have made the schema, for a user who has no right to.
        let sql = format!(
            "DO $$ BEGIN
                 IF to_regnamespace('{{schema}}') IS NULL THEN CREATE SCHEMA {{schema}}; END IF;
             END $$;
             {}
             SELECT {{schema}}.insist_on_sync();
             INSERT INTO {{schema}}.store VALUES ({FORMAT}, '{}', decode('{}', 'hex'));",
            include_str!("schema.sql").replace("{function}", FUNCTION_OPTIONS),
            Uuid::new_v4(),
            hexadecimal(server.as_bytes()),
        );
        self.execute(Lane::General, &sql).await
    }

    /// Runs one statement, in which `{schema}` stands for the schema.
    pub async fn query(
        &self,
        lane: Lane,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>> {
        let sql = sql.replace("{schema}", &self.schema);
        self.explained(self.pool(lane)?.query(&sql, parameters).await)
    }

    /// Runs a statement that answers yes or no.
    pub async fn ask(&self, lane: Lane, sql: &str, parameters: &[Parameter<'_>]) -> Result<bool> {
        let rows = self.query(lane, sql, parameters).await?;
        let answer = rows.first().and_then(|row| row.try_get(0).ok());
        answer.ok_or_else(|| self.garbled())
    }

    pub async fn execute(&self, lane: Lane, sql: &str) -> Result<()> {
        let sql = sql.replace("{schema}", &self.schema);
        self.explained(self.pool(lane)?.execute(&sql).await)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.pools.iter().for_each(Pool::disconnect);
    }

    fn pool(&self, lane: Lane) -> Result<&Pool> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::Closed);
        }
        Ok(&self.pools[lane as usize])
    }

    fn explained<T>(&self, result: Result<T, waypost_postgres::Error>) -> Result<T> {
        result.map_err(|error| {
            self.pools.iter().for_each(Pool::disconnect);
            error.into()
        })
    }

    pub fn column<'a, T: FromSql<'a>>(&self, row: &'a Row, name: &str) -> Result<T> {
        row.try_get(name).map_err(|_| self.garbled())
    }

    pub fn number(&self, row: &Row, name: &str) -> Result<u64> {
        Ok(self.column::<i64>(row, name)? as u64)
    }

    pub fn text(&self, row: &Row, name: &str) -> Result<String> {
        String::from_utf8(self.column(row, name)?).map_err(|_| self.garbled())
    }

    pub fn json<T: DeserializeOwned>(&self, row: &Row, name: &str) -> Result<T> {
        serde_json::from_slice(self.column(row, name)?).map_err(|_| self.garbled())
    }

    pub fn garbled(&self) -> Error {
        Error::Damaged {
            store: self.description(),
            detail: "its tables hold what Waypost did not write".to_owned(),
        }
    }
}

impl From<waypost_postgres::Error> for Error {
    fn from(error: waypost_postgres::Error) -> Self {
        match error {
            waypost_postgres::Error::Refused(sentence) => Self::Refused(sentence),
            waypost_postgres::Error::Unavailable { database, cause } => Self::Unavailable {
                store: database,
                cause,
                remedy: waypost_postgres::Error::REMEDY,
            },
        }
    }
}

/// Recognisable, distinct for each server, and safe in SQL without quotes.
fn schema_name(server: &str) -> String {
    let plain = |c: char| match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' => c.to_ascii_lowercase(),
        _ => '_',
    };
    let readable: String = server.chars().map(plain).take(40).collect();
    let hash = digest(&SHA256, server.as_bytes());
    format!("waypost_{readable}_{}", hexadecimal(&hash.as_ref()[..4]))
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
