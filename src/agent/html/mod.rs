//! Turns a web page into Markdown, in the parser helper.

mod markdown;
mod nesting;

use std::time::Duration;

use anyhow::anyhow;
use cordon_parser::{Format, Limits, Parser};
use encoding_rs::{Encoding, UTF_8};

/// The largest page, in bytes.
pub const LARGEST: usize = 10 << 20;

/// The input is the label of the encoding that the server gave, if any, a line feed, and the page.
pub struct Html;

impl Format for Html {
    const NAME: &'static str = "html";
    const LIMITS: Limits = Limits {
        input: LARGEST + 100,
        output: 4 * LARGEST,
        memory: 512 << 20,
        time: Duration::from_secs(20),
    };
    type Output = Result<String, String>;

    fn parse(input: &[u8]) -> Self::Output {
        let mut parts = input.splitn(2, |&byte| byte == b'\n');
        let given = parts.next().and_then(Encoding::for_label);
        let bytes = parts.next().unwrap_or_default();
        // As in a browser, a byte order mark beats the server's word, which beats the page's own.
        let (mut page, ..) = given.unwrap_or(UTF_8).decode(bytes);
        let declared = nesting::check(&page)?;
        if let Some(declared) = declared.filter(|&declared| given.is_none() && declared != UTF_8) {
            page = declared.decode(bytes).0;
            nesting::check(&page)?;
        }
        if page.contains('\0') {
            return Err("it is not text".to_owned());
        }
        markdown::convert(&page).map_err(|error| error.to_string())
    }
}

/// `encoding` is what the server says that the page is in.
pub fn to_markdown(
    parser: &Parser,
    page: &[u8],
    encoding: Option<&'static Encoding>,
) -> anyhow::Result<String> {
    let input = [encoding.map_or("", Encoding::name).as_bytes(), b"\n", page].concat();
    let parsed = parser
        .parse::<Html>(&input)
        .map_err(|failure| failure.to_string());
    parsed
        .flatten()
        .map_err(|why| anyhow!("cannot read the page: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(page: impl AsRef<[u8]>) -> anyhow::Result<String> {
        to_markdown(&Parser::in_process(), page.as_ref(), None)
    }

    #[test]
    fn a_page_is_read_in_the_encoding_that_it_declares_unless_the_server_or_a_bom_says_otherwise() {
        for (page, text) in [
            (&b"<meta charset=ISO-8859-1><p>caf\xe9"[..], "café"),
            (
                b"<META HTTP-EQUIV='Content-Type' CONTENT='text/html; charset=Shift_JIS'>\x93\xfa",
                "日",
            ),
            (b"<!-- <meta charset=koi8-r> --><p>caf\xc3\xa9", "café"),
            (
                b"<meta charset=nonsense><meta charset=latin1>caf\xe9",
                "café",
            ),
            (b"<meta charset=utf-16>caf\xc3\xa9", "café"),
            (b"\xef\xbb\xbf<meta charset=latin1>caf\xc3\xa9", "café"),
        ] {
            assert_eq!(convert(page).unwrap(), text);
        }
        let page = "<meta charset=latin1>café".as_bytes();
        assert_eq!(
            to_markdown(&Parser::in_process(), page, Some(UTF_8)).unwrap(),
            "café"
        );
    }

    #[test]
    fn elements_nested_past_the_limit_are_refused() {
        for open in [
            "<div>",
            "<blockquote>",
            "<ul><li>",
            "<b>",
            "<table><tr><td>",
            "<svg><g>",
            "<template>",
            "<span/>",
        ] {
            let error = convert(open.repeat(100_000)).unwrap_err();
            assert!(error.to_string().contains("nested"), "{open}: {error}");
            assert!(convert(open.repeat(20) + "x").is_ok(), "{open}");
        }
        assert!(convert("<p>a<li>b<br><option>c".repeat(1000)).is_ok());
    }

    #[test]
    fn formatting_that_each_paragraph_would_open_again_is_refused() {
        let open: String = (0..200).map(|n| format!("<b id={n}>")).collect();
        let error = convert(format!("<p>{open}{}", "<p>x".repeat(2000))).unwrap_err();
        assert!(error.to_string().contains("unclosed"), "{error}");
    }

    #[test]
    fn wide_tables_and_deep_quotes_and_lists_grow_only_as_the_page_does() {
        let (rows, lines) = ("<tr><td>x".repeat(1000), "<p>x".repeat(1000));
        for page in [
            format!("<table><tr><th>{}{rows}", "w".repeat(10_000)),
            format!("<table><tr>{}{rows}", "<th>h".repeat(1000)),
            "<blockquote>".repeat(100) + &lines,
            "<ol><li>".repeat(50) + &lines,
            "<ul><li>".repeat(50) + &lines,
        ] {
            let markdown = convert(&page).unwrap();
            assert_eq!(markdown.matches('x').count(), 1000);
            assert!(
                markdown.len() < 20 * page.len(),
                "{page:.30}: {}",
                markdown.len()
            );
        }
    }

    #[test]
    fn a_table_keeps_its_caption_and_all_its_cells() {
        let page = "<table><caption>C</caption><tr><th>a<tr><th>b|c<td><i>d</i></table>";
        assert_eq!(
            convert(page).unwrap(),
            "C\n\n| a | |\n| - | - |\n| b\\|c | *d* |"
        );
        assert_eq!(
            convert("<table><tr><td><p>a<p>b</table>").unwrap(),
            "a\n\nb"
        );
    }
}
