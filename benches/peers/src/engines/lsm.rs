//! `pagewal-lsm` beside fjall: the same tree, with pagewal and with fjall's own journal.

use fjall::PersistMode;
use pagewal_lsm::{Batch, Durability, Store};

use crate::harness::{Outcome, TURN, contender, for_a_while, random_bytes, scratch};
use crate::run;

pub fn all() {
    for durability in [Durability::Disk, Durability::Os] {
        for threads in [1, 16] {
            let title = format!("lsm-tree, to the {durability:?}, threads: {threads}.");
            run(&title, |title| writes(title, durability, threads));
        }
    }
}

/// Each write sets a random 16-byte key to 128 bytes.
fn writes(title: &str, durability: Durability, threads: usize) {
    let (dirs, value) = ([(); 3].map(|()| scratch()), &random_bytes(128)[..]);
    let key = || fastrand::u128(..).to_be_bytes();
    let store = Store::open(&dirs[0]).expect("open");
    let ours = || store.write(Batch::new().insert(key(), value), durability).expect("write");
    let fjalls = [&dirs[1], &dirs[2]].map(|dir| {
        let db = fjall::Database::builder(dir).open().expect("open");
        let keyspace = db.keyspace("keys", Default::default).expect("keyspace");
        move || match durability {
            Durability::Os => keyspace.insert(key(), value).expect("insert"),
            Durability::Disk => {
                let mut batch = db.batch().durability(Some(PersistMode::SyncData));
                batch.insert(&keyspace, key(), value);
                batch.commit().expect("commit");
            }
        }
    });
    let contenders = vec![
        contender("pagewal", || for_a_while(threads, TURN, ours)),
        contender("fjall", || for_a_while(threads, TURN, &fjalls[0])),
        contender("fjall again", || for_a_while(threads, TURN, &fjalls[1])),
    ];
    Outcome::of(31, contenders).print(title, 1);
}
