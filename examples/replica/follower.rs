//! The follower: it copies the leader's batches into a log of its own.
//!
//! That log has other LSNs. So each batch gets one more record, the leader's history and LSN, and
//! no crash can part the data from the position to resume at.

use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use pagewal::{Batch, History, Lsn, Wal};

use crate::link::{Link, TIMEOUT};

/// Follows the leader until that hangs up.
pub fn run(dir: &Path, port: u16) -> io::Result<()> {
    let wal = Wal::open(dir)?;
    let (history, lsn) = resume_point(&wal)?;
    let stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), TIMEOUT)?;
    let mut link = Link::new(stream)?;
    link.send(history)?;
    link.send(lsn)?;
    let history: History = link.receive()?;

    let mut batch = Batch::new();
    while link.has_more()? {
        batch.clear();
        link.receive_records()?.iter().for_each(|record| batch.push(record));
        let end: Lsn = link.receive()?;
        batch.push([history.into(), end.into()].map(u64::to_le_bytes).as_flattened());
        wal.flush(wal.append_batch(&mut batch)?.lsn)?;
        link.send(end)?;
    }
    Ok(wal.close()?)
}

fn resume_point(wal: &Wal) -> io::Result<(History, Lsn)> {
    let (mut reader, mut fields) = (wal.replay()?, [[0; 8]; 2]);
    while let Some(record) = reader.next_record()? {
        if record.ends_batch() {
            io::Read::read_exact(&mut record.data(), fields.as_flattened_mut())?;
        }
    }
    let [history, lsn] = fields.map(u64::from_le_bytes);
    Ok((history.into(), lsn.into()))
}
