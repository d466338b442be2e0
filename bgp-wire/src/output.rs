//! The buffers that messages are written to.

use bytes::{BufMut, BytesMut};

/// A growable buffer that messages are appended to: `Vec<u8>` or [`BytesMut`].
pub trait Output: BufMut + AsMut<[u8]> + sealed::Sealed {}

impl Output for Vec<u8> {}
impl Output for BytesMut {}

mod sealed {
    pub trait Sealed {
        /// Appends the first `length` bytes. Copying all `N` and taking some back is quicker than
        /// a copy of variable length.
        fn put_first<const N: usize>(&mut self, length: usize, bytes: [u8; N]);
    }

    impl Sealed for Vec<u8> {
        #[inline]
        fn put_first<const N: usize>(&mut self, length: usize, bytes: [u8; N]) {
            let end = self.len() + length;
            self.extend_from_slice(&bytes);
            self.truncate(end);
        }
    }

    impl Sealed for super::BytesMut {
        #[inline]
        fn put_first<const N: usize>(&mut self, length: usize, bytes: [u8; N]) {
            let end = self.len() + length;
            self.extend_from_slice(&bytes);
            self.truncate(end);
        }
    }
}
