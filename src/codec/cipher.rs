//! The construction of `docs/format.md`: HKDF-SHA-256 and AES-256-GCM, both from RustCrypto.

use std::sync::Arc;

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::keyring::{Cipher, Secret};
use crate::error::{Error, Result};
use crate::format::keys::{CheckValue, GcmTag, Salt};
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;

/// On the heap, so that moving it leaves no copy behind.
pub type KeyBytes = Arc<Zeroizing<[u8; 32]>>;

pub struct UserKey {
    pub id: u32,
    pub bytes: KeyBytes,
}

impl UserKey {
    fn derive(
        &self,
        salt: Option<&[u8]>,
        (label, log_id, number): (&str, u64, u64),
        out: &mut [u8],
    ) {
        let info = [
            label.as_bytes(),
            &log_id.to_le_bytes(),
            &self.id.to_le_bytes(),
            &number.to_le_bytes(),
        ];
        let hkdf = Hkdf::<Sha256>::new(salt, &self.bytes[..]);
        hkdf.expand_multi_info(&info, out).expect("no more than a hash is asked for");
    }

    fn cipher(&self, salt: &Salt, info: (&str, u64, u64)) -> Arc<dyn Cipher> {
        let mut key = Zeroizing::new([0; 32]);
        self.derive(Some(salt), info, &mut *key);
        Arc::new(Aes256Gcm::new((&*key).into()))
    }
}

impl Secret for UserKey {
    fn check_value(&self, log_id: u64, plain_until: Lsn) -> CheckValue {
        let mut value = CheckValue::default();
        self.derive(None, ("pagewal check", log_id, plain_until.into()), &mut value);
        value
    }

    fn fresh_salt(&self) -> Result<Salt> {
        let mut salt = Salt::default();
        getrandom::fill(&mut salt).map_err(|cause| Error::io("draw a salt", cause.into()))?;
        Ok(salt)
    }

    fn frame_cipher(&self, log_id: u64, salt: &Salt, segment: SegmentNo) -> Arc<dyn Cipher> {
        self.cipher(salt, ("pagewal frame", log_id, segment.into()))
    }

    fn note_cipher(&self, log_id: u64, salt: &Salt) -> Arc<dyn Cipher> {
        self.cipher(salt, ("pagewal note", log_id, 0))
    }
}

fn nonce(at: Lsn) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&u64::from(at).to_le_bytes());
    nonce
}

impl Cipher for Aes256Gcm {
    fn seal(&self, at: Lsn, associated: &[u8], body: &mut [u8]) -> GcmTag {
        let tag = self.encrypt_inout_detached(&nonce(at).into(), associated, body.into());
        tag.expect("a frame is far below GCM's limit of 64 GiB").into()
    }

    fn open(
        &self,
        at: Lsn,
        associated: &[u8],
        (sealed, tag): (&[u8], &GcmTag),
        body: &mut [u8],
    ) -> bool {
        let buffers = InOutBuf::new(sealed, body).expect("they are of one length");
        self.decrypt_inout_detached(&nonce(at).into(), associated, buffers, tag.into()).is_ok()
    }
}
