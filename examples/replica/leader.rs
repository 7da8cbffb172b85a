//! The leader's side of one connection: it ships durable batches, from where the follower stopped.

use std::io;

use pagewal::{History, Lsn, Reader, Wal};

use crate::link::{Link, TIMEOUT};

pub struct Shipper {
    link: Link,
    reader: Reader,
}

impl Shipper {
    /// `None` if the follower has another history, in which its LSN means something else.
    pub fn greet(wal: &Wal, mut link: Link) -> io::Result<Option<Shipper>> {
        let (history, lsn): (History, Lsn) = (link.receive()?, link.receive()?);
        link.send(wal.history())?;
        let from = match lsn {
            Lsn::ZERO => wal.first_lsn(),
            _ if history == wal.history() => lsn,
            _ => return Ok(None),
        };
        Ok(Some(Shipper { link, reader: wal.read_from(from)? }))
    }

    pub fn position(&self) -> Lsn {
        self.reader.position()
    }

    /// Sends the next batch, waiting until there is a durable one.
    pub fn ship(&mut self) -> io::Result<()> {
        let mut records = Vec::new();
        loop {
            while let Some(record) = self.reader.next_record()? {
                records.push(record.data().to_vec());
                if record.ends_batch() {
                    self.link.send_records(&records)?;
                    return self.link.send(record.end());
                }
            }
            if !self.reader.wait(TIMEOUT)? {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    /// The end of the next batch that the follower has made durable.
    pub fn acknowledgement(&mut self) -> io::Result<Lsn> {
        self.link.receive()
    }
}
