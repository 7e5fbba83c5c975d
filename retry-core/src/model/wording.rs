//! Numbers as people read them.

/// `41,203`
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 attempt`, `41,203 attempts`, `2 retries`
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ies", number(count)),
        _ if noun.ends_with('s') => format!("{} {noun}es", number(count)),
        _ => format!("{} {noun}s", number(count)),
    }
}

/// `2.5/s`, `48,000/s`
pub fn rate(per_second: f64) -> String {
    if per_second < 9.95 {
        return format!("{}/s", format!("{per_second:.1}").trim_end_matches(".0"));
    }
    let unit = 10_f64.powf((per_second.log10().floor() - 2.0).max(0.0));
    format!("{}/s", number(((per_second / unit).round() * unit) as u64))
}

/// `70 calls/s`
pub fn rate_of(per_second: f64, noun: &str) -> String {
    let rate = rate(per_second);
    let noun = if rate == "1/s" { noun.replace("ies", "y").trim_end_matches('s').to_owned() } else { noun.to_owned() };
    rate.replace('/', &format!(" {noun}/"))
}

/// `2.9×`, `12×`
pub fn times(factor: f64) -> String {
    rate(factor).replace("/s", "×")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_naturally() {
        assert_eq!([number(999), number(2_000_000)], ["999", "2,000,000"]);
        assert_eq!(
            [counted(1, "retry"), counted(2, "retry"), counted(0, "process")],
            ["1 retry", "2 retries", "0 processes"]
        );
        assert_eq!([rate(2.0), rate(24.6), rate(48_213.0)], ["2/s", "25/s", "48,200/s"]);
        assert_eq!([rate_of(1.0, "retries"), rate_of(1.5, "calls")], ["1 retry/s", "1.5 calls/s"]);
    }
}
