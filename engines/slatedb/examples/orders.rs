//! A child process makes durable writes and is killed before any table is uploaded. All come back.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use pagewal_slatedb::LocalLog;
use slatedb::Db;
use slatedb::object_store::local::LocalFileSystem;

async fn open(root: &Path, disk: &str) -> Result<Db, Box<dyn Error>> {
    let store = Arc::new(LocalFileSystem::new_with_prefix(root)?.with_fsync(true));
    Ok(LocalLog::new(root.join(disk)).builder("orders", store).await?.build().await?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    if let Some(root) = std::env::var_os("ORDERS_DIR") {
        let db = open(root.as_ref(), "disk").await?;
        for number in 0u64.. {
            db.put(format!("order {number}"), "paid").await?.await_durable().await?;
            writeln!(std::io::stdout(), "{number}")?;
        }
    }
    let root = tempfile::tempdir()?;
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.env("ORDERS_DIR", root.path()).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let acknowledged = lines.by_ref().take(2000).count();
    child.kill()?;
    child.wait()?;
    println!("killed the writer after {acknowledged} durable writes");

    let refusal = open(root.path(), "another disk").await.err().ok_or("a stranger got in")?;
    println!("a second machine is refused: {refusal}");
    let db = open(root.path(), "disk").await?;
    for number in 0..acknowledged {
        db.get(format!("order {number}")).await?.ok_or("a write is lost")?;
    }
    println!("the first has all {acknowledged}");
    Ok(db.close().await?)
}
