//! Maven's `settings.xml`.

use std::collections::HashMap;
use std::ops::Range;

use roxmltree::{Document, Node};

use super::signs;
use super::values::Values;

pub fn mask(text: &str, values: &mut Values<'_>) -> Option<String> {
    let document = Document::parse(text).ok()?;
    if !document.root_element().has_tag_name("settings") {
        return None;
    }
    // A server has the id of a mirror or a repository. One that only a project names has no address.
    let addressed = |node| Some((child(node, "id")?, child(node, "url")?));
    let registries: HashMap<_, _> = document.descendants().filter_map(addressed).collect();
    let (mut masked, mut done) = (String::new(), 0);
    for node in document.descendants() {
        let range: Range<usize> = node.range();
        if range.start < done {
            continue;
        }
        let name = node.tag_name().name();
        let new = if node.is_comment() || node.is_pi() {
            signs::may_hold_a_secret(&text[range.clone()]).then(String::new)
        } else if !node.is_element() {
            None
        } else if node.attributes().any(|it| signs::names_a_secret(it.name())) {
            return None;
        } else if name == "proxies" && node.first_element_child().is_some() {
            Some(String::new())
        } else if node.first_element_child().is_none() {
            mask_leaf(node, &registries, values).map(|new| format!("<{name}>{new}</{name}>"))
        } else if content(node).is_empty() {
            None
        } else {
            return None;
        };
        if let Some(new) = new {
            masked.extend([&text[done..range.start], &new]);
            done = range.end;
        }
    }
    Some(masked + &text[done..])
}

/// Its new content as XML, if that differs.
fn mask_leaf(
    leaf: Node<'_, '_>,
    registries: &HashMap<&str, &str>,
    values: &mut Values<'_>,
) -> Option<String> {
    let (name, value) = (leaf.tag_name().name(), content(leaf));
    let within = |tag| leaf.ancestors().find(|above| above.has_tag_name(tag));
    let server = within("server");
    // Headers such as `Private-Token` stand in a server's `value`.
    let is_secret = signs::names_a_secret(name)
        || server.is_some() && name == "value"
        || within("properties").is_some() && signs::may_be_a_password(name, &value);
    let registry = server.and_then(|server| registries.get(child(server, "id")?));
    let masked = values.mask(is_secret, &value, registry.copied());
    (masked != value).then(|| masked.replace('&', "&amp;").replace('<', "&lt;"))
}

fn content(element: Node<'_, '_>) -> String {
    let texts = element.children().filter(Node::is_text);
    let whole: String = texts.filter_map(|node| node.text()).collect();
    whole.trim().to_owned()
}

fn child<'a>(element: Node<'a, '_>, name: &str) -> Option<&'a str> {
    let found = element.children().find(|node| node.has_tag_name(name));
    Some(found?.text()?.trim())
}
