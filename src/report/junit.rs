//! JUnit XML: a test case for each check. An inconclusive one counts as skipped.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, Event};

use super::findings;
use crate::text::printable;
use crate::verdict::{Report, Verdict};

const SUITE: &str = "latency-gate";

pub fn render(report: &Report) -> String {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    write(&mut writer, report).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n"
}

fn write(writer: &mut Writer<Vec<u8>>, report: &Report) -> io::Result<()> {
    let checks = report
        .checks
        .iter()
        .map(|check| (check.subject.as_str(), check.check.as_str(), check.verdict, findings::explained(check)));
    let cases: Vec<_> = report
        .error
        .iter()
        .map(|error| (SUITE, "measure", Verdict::Error, Some(error.clone())))
        .chain(checks)
        .collect();
    let with = |verdict| cases.iter().filter(|case| case.2 == verdict).count().to_string();
    let totals = [
        ("name", SUITE.to_owned()),
        ("tests", cases.len().to_string()),
        ("failures", with(Verdict::Regression)),
        ("errors", with(Verdict::Error)),
        ("skipped", with(Verdict::Inconclusive)),
        ("time", format!("{:.3}", report.details.seconds.unwrap_or(0.0))),
    ];
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer.create_element("testsuites").write_inner_content(|writer| {
        let suite = writer
            .create_element("testsuite")
            .with_attributes(totals.iter().map(|(name, value)| (*name, value.as_str())));
        suite.write_inner_content(|writer| {
            cases.iter().try_for_each(|(subject, name, verdict, message)| {
                case(writer, subject, name, *verdict, message.as_deref())
            })
        })?;
        Ok(())
    })?;
    Ok(())
}

fn case(
    writer: &mut Writer<Vec<u8>>,
    subject: &str,
    name: &str,
    verdict: Verdict,
    message: Option<&str>,
) -> io::Result<()> {
    let element = writer
        .create_element("testcase")
        .with_attributes([("classname", &*xml_text(subject)), ("name", &*xml_text(name))]);
    let outcome = match verdict {
        Verdict::Pass => return element.write_empty().map(drop),
        Verdict::Inconclusive => "skipped",
        Verdict::Regression => "failure",
        Verdict::Error => "error",
    };
    let message = xml_text(message.unwrap_or_default());
    element
        .write_inner_content(|writer| {
            writer.create_element(outcome).with_attribute(("message", &*message)).write_empty().map(drop)
        })
        .map(drop)
}

/// Without the characters that XML cannot hold even when escaped.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
