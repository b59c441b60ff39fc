//! Ids and ints, from text.

use tao_model::Excerpt;

/// Below this, a program that holds numbers as floats has lost no digit.
pub(crate) const EXACT_IN_FLOAT: u64 = 1 << 53;

pub fn id(text: &str) -> Result<u64, String> {
    whole(text, "an id", "a whole number from 0 to 18446744073709551615")
}

pub fn int(text: &str) -> Result<i64, String> {
    whole(text, "an int", "a whole number that fits in 64 bits")
}

fn whole<T: TryFrom<i128>>(text: &str, what: &str, wanted: &str) -> Result<T, String> {
    let text = text.trim();
    // Accept `42.0`: pandas writes nullable integers as floats.
    let as_float = || {
        let (digits, zeros) = text.split_once('.')?;
        let number = digits.parse::<i128>().ok().filter(|_| zeros == "0" || zeros == "00")?;
        (number.unsigned_abs() < EXACT_IN_FLOAT.into()).then_some(number)
    };
    let number =
        text.parse().ok().or_else(as_float).and_then(|number: i128| number.try_into().ok());
    number.ok_or_else(|| {
        let is_rounded = text.contains(['e', 'E']) && text.replace(',', ".").parse::<f64>().is_ok();
        match Excerpt(text) {
            _ if text.is_empty() => format!("it is empty, but must be {what}"),
            shown if is_rounded => format!(
                "{shown} is in scientific notation, so a spreadsheet may have rounded it; \
                 take the column from its source again, as text"
            ),
            shown => format!("{shown} is not {what}; write {wanted}"),
        }
    })
}
