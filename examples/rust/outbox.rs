//! Changes a database and sends a message as if in one transaction, without XA.
//!
//! The message is written to an outbox table in the database's own transaction, and a relay sends
//! it afterwards. A relay that dies before it deletes the row sends it again, and `duplicateKey`
//! makes the broker drop that copy, if it comes within the queue's `duplicateWindow`.

use std::error::Error;

use rusqlite::Connection as Database;
use waypost_client::Message;
use waypost_client::blocking::{NamedDestination, NamingContext};

type Result = std::result::Result<(), Box<dyn Error>>;

fn place_order(database: &mut Database, goods: &str) -> Result {
    let transaction = database.transaction()?;
    transaction.execute("INSERT INTO orders VALUES (?1)", [goods])?;
    // Random, because a row number would repeat in another database or after a restore.
    transaction.execute(
        "INSERT INTO outbox VALUES (hex(randomblob(16)), ?1)",
        [goods],
    )?;
    Ok(transaction.commit()?)
}

fn relay(database: &Database, orders: &NamedDestination, dies: bool) -> Result {
    let mut select = database.prepare("SELECT key, body FROM outbox ORDER BY rowid")?;
    let rows = select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
    for (key, body) in rows.collect::<rusqlite::Result<Vec<(String, String)>>>()? {
        orders.send(Message::from(body).with_duplicate_key(&key))?;
        if dies {
            break;
        }
        database.execute("DELETE FROM outbox WHERE key = ?1", [key])?;
    }
    Ok(())
}

fn main() -> Result {
    let orders = NamingContext::discover()?.queue("sales/MQueues/orders")?;
    let mut database = Database::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE orders (goods TEXT); CREATE TABLE outbox (key TEXT, body TEXT)",
    )?;
    place_order(&mut database, "lemons")?;
    place_order(&mut database, "limes")?;

    relay(&database, &orders, true)?;
    relay(&database, &orders, false)?;

    let mut consumer = orders.consumer(|options| options)?;
    while let Some(delivery) = consumer.receive_no_wait()? {
        println!("{}", delivery.text()?);
        delivery.acknowledge();
    }
    Ok(consumer.close()?)
}
