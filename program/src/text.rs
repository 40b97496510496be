//! Bytes to text, and text that is safe to show.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

/// The largest settings, address or password file that is read.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("cannot read `{}`: {cause}; check the path and its permissions", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("`{}` is larger than {limit_bytes} bytes; check that it is the right file", path.display())]
    TooLarge { path: PathBuf, limit_bytes: u64 },
    #[error("cannot write `{}`: {cause}; check that its folder exists and is writable", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
}

/// Decodes as editors save: by the byte-order mark, else UTF-8, else Latin-1 (Windows-1252).
///
/// Line ends are left as they are.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let without_mark = match std::str::from_utf8(bytes) {
        Ok(_) => encoding_rs::UTF_8,
        Err(_) => encoding_rs::WINDOWS_1252,
    };
    without_mark.decode(bytes).0
}

/// Reads a file of at most [`MAX_FILE_BYTES`] with [`decode`]; every line end becomes `\n`.
pub fn read_file(path: impl AsRef<Path>) -> Result<String, FileError> {
    let bytes = read_bytes(path, MAX_FILE_BYTES)?;
    Ok(decode(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a whole file, refusing one that is larger than the limit or endless.
pub fn read_bytes(path: impl AsRef<Path>, limit_bytes: u64) -> Result<Vec<u8>, FileError> {
    let path = path.as_ref().to_owned();
    let mut bytes = Vec::new();
    let read = std::fs::File::open(&path).and_then(|file| {
        file.take(limit_bytes.saturating_add(1))
            .read_to_end(&mut bytes)
    });
    match read {
        Err(cause) => Err(FileError::Unreadable { path, cause }),
        Ok(length) if length as u64 > limit_bytes => Err(FileError::TooLarge { path, limit_bytes }),
        Ok(_) => Ok(bytes),
    }
}

/// Writes a file so that a reader sees all of it or none.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    let write = || {
        // Renaming over a pipe or a device such as /dev/stdout would replace it.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return std::fs::write(path, contents);
        }
        let mut partial = path.as_os_str().to_owned();
        partial.push(format!(".{}.partial", std::process::id()));
        std::fs::File::create(&partial)?.write_all(contents)?;
        std::fs::rename(&partial, path)
    };
    write().map_err(|cause| FileError::Unwritable {
        path: path.to_owned(),
        cause,
    })
}

/// Writes out characters that would end a line, steer a terminal or reverse the text.
pub fn escape(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if steers(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Bytes as lower-case hexadecimal digits.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_the_same_however_an_editor_saved_them() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("settings");
        let saved: [&[u8]; 5] = [
            b"\xc3\xa9\n",
            b"\xef\xbb\xbf\xc3\xa9\r\n",
            b"\xe9\r",
            b"\xff\xfe\xe9\0\r\0\n\0",
            b"\xfe\xff\0\xe9\0\n",
        ];
        for bytes in saved {
            write_atomically(&path, bytes).unwrap();
            assert_eq!(read_file(&path).unwrap(), "é\n", "{bytes:?}");
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(matches!(
            read_bytes("/dev/zero", 100),
            Err(FileError::TooLarge { .. })
        ));
    }

    #[test]
    fn escaped_text_is_one_inert_line() {
        assert_eq!(escape("é\n\x1b[2J\u{202e}"), "é\\n\\u{1b}[2J\\u{202e}");
    }
}
