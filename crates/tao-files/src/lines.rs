//! Numbered lines of text, from a file that may be gzipped. A line ends with LF, CRLF or CR.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::Problem;

/// Room for the largest object, even if JSON has to escape each of its bytes.
pub const MAX_ROW_BYTES: usize = 8 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Debug)]
pub struct Line {
    pub number: u64,
    pub text: String,
}

pub struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    /// Lines that were looked at, and put back.
    pub ahead: VecDeque<Line>,
    number: u64,
    is_after_cr: bool,
    /// Set after a read error, since nothing more can be read.
    has_failed: bool,
}

impl<'a> Lines<'a> {
    pub fn new(mut input: impl Read + 'a) -> Result<Self, Problem> {
        let mut start = Vec::new();
        input.by_ref().take(2).read_to_end(&mut start).map_err(|error| unreadable(1, &error))?;
        let is_gzip = start == GZIP_MAGIC;
        let input = io::Cursor::new(start).chain(input);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes);
        let input = BufReader::with_capacity(64 << 10, Box::new(text) as Box<dyn Read>);
        Ok(Self { input, ahead: VecDeque::new(), number: 0, is_after_cr: false, has_failed: false })
    }

    pub fn next(&mut self) -> Result<Option<Line>, Problem> {
        if !self.ahead.is_empty() || self.has_failed {
            return Ok(self.ahead.pop_front());
        }
        self.read().inspect_err(|_| self.has_failed = true)
    }

    /// Stops reading, as if the file ended here.
    pub fn give_up(&mut self) {
        self.ahead.clear();
        self.has_failed = true;
    }

    fn read(&mut self) -> Result<Option<Line>, Problem> {
        self.number += 1;
        let (number, mut bytes) = (self.number, Vec::new());
        loop {
            let buffer = self.input.fill_buf().map_err(|error| unreadable(number, &error))?;
            if buffer.is_empty() && bytes.is_empty() {
                return Ok(None);
            }
            if std::mem::take(&mut self.is_after_cr) && buffer.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            bytes.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            if bytes.len() > MAX_ROW_BYTES {
                return Err(Problem::at(
                    number,
                    "the line is longer than 8 MiB; put each row on its own",
                ));
            }
            let (is_whole, used) =
                (end.is_some() || buffer.is_empty(), end.map_or(buffer.len(), |end| end + 1));
            self.is_after_cr = end.is_some_and(|end| buffer[end] == b'\r');
            self.input.consume(used);
            if is_whole {
                return text_of(number, bytes).map(Some);
            }
        }
    }
}

fn text_of(number: u64, bytes: Vec<u8>) -> Result<Line, Problem> {
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| {
        Problem::at(number, "this is not UTF-8 text; save the file as CSV in UTF-8")
    })?;
    // Concatenated files have a byte order mark at the start of each part.
    let text = text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text);
    Ok(Line { number, text })
}

fn unreadable(line: u64, error: &io::Error) -> Problem {
    Problem::at(line, format!("the file cannot be read from here on: {error}"))
}
