//! The folders that the user has approved for good, as settings. Locks and denies then hold against
//! them as against any other grant.

use cordon_policy::Layer;
use cordon_protocol::approval::{Answer, Subject};
use cordon_settings::document::Syntax;
use cordon_settings::{Document, Error, Places};
use serde_json::json;

use super::Store;

/// A layer for each folder that is approved in this workspace.
pub fn approved_folders(places: &Places) -> Result<Vec<Document>, Error> {
    let (grants, _) = Store::new(&places.state_dir).list();
    let here = places.workspace.root.to_string_lossy();
    let lasting = grants
        .iter()
        .filter(|it| it.lasts == Answer::Always && it.workspace == here);
    let layers = lasting.filter_map(|grant| match &grant.subject {
        Subject::Folder { path } => Some(folder_layer(
            &format!("approval {}", grant.id),
            path,
            places,
        )),
        _ => None,
    });
    layers.collect()
}

pub fn folder_layer(name: &str, path: &str, places: &Places) -> Result<Document, Error> {
    let settings =
        json!({"sandbox": {"filesystem": {"allowWrite": [{"path": path, "literal": true}]}}});
    Document::from_text(
        Layer::User,
        name,
        settings.to_string().as_bytes(),
        Syntax::Json,
        places,
    )
}
