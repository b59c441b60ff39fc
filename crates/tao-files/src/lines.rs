//! Numbered lines of text, from a file that may be gzipped. A line ends with LF, CRLF or CR.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::Problem;

/// Room for the largest object, even if JSON has to escape each of its bytes.
pub const MAX_ROW_BYTES: usize = 8 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Formats that must be unpacked or converted first, each with the place and the bytes that mark it.
const FOREIGN: [(&str, usize, &[u8]); 8] = [
    ("a bzip2 archive; pipe it in through bzcat", 4, b"1AY&SY"),
    ("an xz archive; pipe it in through xzcat", 0, b"\xfd7zXZ"),
    ("a zstd archive; pipe it in through zstdcat", 0, b"\x28\xb5\x2f\xfd"),
    ("a 7z archive; unpack it", 0, b"7z\xbc\xaf"),
    ("a tar archive; unpack it", 257, b"ustar\0"),
    ("a tar archive; unpack it", 257, b"ustar  \0"),
    ("a zip archive or a workbook; unpack it, or save the sheet as CSV", 0, b"PK\x03\x04"),
    ("a Parquet file; convert it to CSV or JSON Lines", 0, b"PAR1\x15"),
];

#[derive(Clone, Debug, Default)]
pub struct Line {
    pub number: u64,
    pub text: String,
    pub ending: &'static str,
    /// Concatenated files have one at the start of each part. It is not in `text`.
    pub has_byte_order_mark: bool,
}

pub struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    /// Lines that were looked at, and put back.
    pub ahead: VecDeque<Line>,
    number: u64,
    /// MySQL does not escape a CR, so there it ends no line.
    ends_at_cr: bool,
    is_transcoded: bool,
    /// Set after a read error, since nothing more can be read.
    has_failed: bool,
}

impl<'a> Lines<'a> {
    pub fn new(
        input: impl Read + 'a,
        encoding: Option<&'static Encoding>,
        ends_at_cr: bool,
    ) -> Result<Self, Problem> {
        let (start, input) = peek(input, GZIP_MAGIC.len())?;
        let bytes: Box<dyn Read> = if start == GZIP_MAGIC {
            Box::new(MultiGzDecoder::new(input))
        } else {
            Box::new(input)
        };
        let (start, bytes) = peek(bytes, 300)?;
        let is_marked =
            |at: usize, mark| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
        if let Some((what, ..)) = FOREIGN.iter().find(|(_, at, mark)| is_marked(*at, *mark)) {
            return Err(Problem::at(1, format!("this is {what}")));
        }
        let encoding = encoding.filter(|it| *it != encoding_rs::UTF_8);
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(encoding.is_none())
            .build(bytes);
        let input = BufReader::with_capacity(64 << 10, Box::new(text) as Box<dyn Read>);
        let is_transcoded = encoding.is_some();
        Ok(Self {
            input,
            ahead: VecDeque::new(),
            number: 0,
            ends_at_cr,
            is_transcoded,
            has_failed: false,
        })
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

            let end = buffer
                .iter()
                .position(|byte| *byte == b'\n' || (*byte == b'\r' && self.ends_at_cr));
            bytes.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            if bytes.len() > MAX_ROW_BYTES {
                return Err(Problem::at(
                    number,
                    "the line is longer than 8 MiB; put each row on its own",
                ));
            }
            let (is_whole, used) =
                (end.is_some() || buffer.is_empty(), end.map_or(buffer.len(), |end| end + 1));
            let last = end.map(|end| buffer[end]);
            self.input.consume(used);
            if is_whole {
                let ending =
                    self.ending(last, &mut bytes).map_err(|error| unreadable(number, &error))?;
                return self.decode(bytes, ending).map(Some);
            }
        }
    }

    /// Takes the other half of a CRLF, from the line's end or from the input.
    fn ending(&mut self, last: Option<u8>, line: &mut Vec<u8>) -> io::Result<&'static str> {
        Ok(match last {
            None => "",
            Some(b'\n') if line.pop_if(|byte| *byte == b'\r').is_some() => "\r\n",
            Some(b'\n') => "\n",
            Some(_) if self.input.fill_buf()?.starts_with(b"\n") => {
                self.input.consume(1);
                "\r\n"
            }
            Some(_) => "\r",
        })
    }

    fn decode(&self, bytes: Vec<u8>, ending: &'static str) -> Result<Line, Problem> {
        let is_damaged = |text: &String| {
            text.contains('\0')
                || (self.is_transcoded && text.contains(char::REPLACEMENT_CHARACTER))
        };
        let Some(text) = String::from_utf8(bytes).ok().filter(|text| !is_damaged(text)) else {
            let expected = if self.is_transcoded { "text in that encoding" } else { "UTF-8 text" };
            return Err(Problem::at(
                self.number,
                format!(
                    "this is not {expected}; name the file's encoding, as in --encoding windows-1252"
                ),
            ));
        };
        let has_byte_order_mark = text.starts_with('\u{feff}');
        let text = text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text);
        Ok(Line { number: self.number, text, ending, has_byte_order_mark })
    }
}

/// Returns the input's first bytes, and the whole input.
fn peek<R: Read>(mut input: R, len: usize) -> Result<(Vec<u8>, impl Read + use<R>), Problem> {
    let mut start = Vec::new();
    input
        .by_ref()
        .take(len as u64)
        .read_to_end(&mut start)
        .map_err(|error| unreadable(1, &error))?;
    Ok((start.clone(), io::Cursor::new(start).chain(input)))
}

fn unreadable(line: u64, error: &io::Error) -> Problem {
    Problem::at(line, format!("the file cannot be read from here on: {error}"))
}
