//! The follower: it copies the leader's batches into a log of its own.
//!
//! That log has other LSNs. So each batch gets one more record, the leader's bookmark, and no
//! crash can part the data from the position to resume at.

use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use pagewal::{Batch, Wal};

use crate::link::{Link, TIMEOUT};

/// Follows the leader until that hangs up.
pub fn run(dir: &Path, port: u16) -> io::Result<()> {
    let wal = Wal::open(dir)?;
    let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), TIMEOUT)?;
    let mut link = Link::new(stream)?;
    link.send_records(last_bookmark(&wal)?.as_slice())?;

    let mut batch = Batch::new();
    while link.has_more()? {
        batch.clear();
        let mut records = link.receive_records()?;
        records.iter().for_each(|record| batch.push(record));
        wal.flush(wal.append_batch(&mut batch)?.lsn)?;
        link.send_records(records.pop().as_slice())?;
    }
    Ok(wal.close()?)
}

fn last_bookmark(wal: &Wal) -> io::Result<Option<Vec<u8>>> {
    let (mut reader, mut bookmark) = (wal.replay()?, None);
    while let Some(record) = reader.next_record()? {
        if record.ends_batch() {
            bookmark = Some(record.data().to_vec());
        }
    }
    Ok(bookmark)
}
