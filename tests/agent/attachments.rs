//! Images and PDFs, from tools, from the user and from old transcripts.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let image = image::GrayImage::new(width, height);
    image.write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// The size of each image in the request with this index.
fn sizes(model: &Model, index: usize) -> Vec<(u32, u32)> {
    fn find(value: &Value) -> Vec<(u32, u32)> {
        match value {
            Value::Array(items) => items.iter().flat_map(find).collect(),
            Value::Object(_) if value["type"] == "image" => {
                let bytes = BASE64_STANDARD
                    .decode(value["source"]["data"].as_str().unwrap())
                    .unwrap();
                let reader = image::ImageReader::new(Cursor::new(bytes))
                    .with_guessed_format()
                    .unwrap();
                assert_eq!(
                    value["source"]["media_type"],
                    reader.format().unwrap().to_mime_type()
                );
                vec![reader.into_dimensions().unwrap()]
            }
            Value::Object(_) => find(&value["content"]),
            _ => Vec::new(),
        }
    }
    find(&model.requests()[index].body["messages"])
}

/// A PDF whose page N is N inches wide and 8 high.
fn pdf(pages: u32) -> String {
    let kids: String = (1..=pages).map(|n| format!("{} 0 R ", n + 2)).collect();
    let page = |n| {
        format!(
            "{} 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 {} 576]>>endobj\n",
            n + 2,
            n * 72
        )
    };
    let all: String = (1..=pages).map(page).collect();
    format!(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[{kids}]/Count {pages}>>endobj\n{all}trailer\n<</Root 1 0 R>>\n%%EOF\n"
    )
}

#[test]
fn read_knows_an_image_by_its_content_and_scales_one_that_is_too_large() {
    let world = World::new();
    world.write("really-a-png.jpg", png(3, 2));
    world.write("tall.png", png(90, 9000));
    world.write("heavy.png", [png(5, 5), vec![0; 4 << 20]].concat());
    world.write("broken.png", b"\x89PNG\r\n\x1a\nrest");
    world.write("paper.pdf", pdf(1));
    let model = script(
        [
            "really-a-png.jpg",
            "tall.png",
            "heavy.png",
            "broken.png",
            "paper.pdf",
        ]
        .map(read),
    );
    let lines = agent(&world, &model, STREAM).run().ok().json_lines();
    model.finished();
    assert_eq!(sizes(&model, 5), [(3, 2), (20, 2000), (5, 5)]);
    assert!(sent(&model, 5).len() < 1 << 20);
    let results = model.results();
    gave(&results[1], "90×9000");
    failed(&results[3], "cannot be read");
    assert_eq!(results[4].content[0]["type"], "document");
    assert_eq!(
        lines_of(&lines, "user")[1]["tool_use_result"]["file"]["dimensions"],
        json!({"originalWidth": 90, "originalHeight": 9000, "displayWidth": 20, "displayHeight": 2000})
    );
}

#[test]
fn a_pasted_image_is_scaled_or_left_out_and_so_it_is_after_a_resume() {
    let world = World::new();
    let image = |bytes: &[u8]| json!({"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": BASE64_STANDARD.encode(bytes)}});
    let content = [
        image(&png(9000, 90)),
        image(b"no image"),
        json!({"type": "text", "text": "Look."}),
    ];
    let line = json!({"type": "user", "message": {"role": "user", "content": content}});
    let model = script([Reply::text("Seen.")]);
    let host = world
        .cordon(["agent", "--input-format", "stream-json"])
        .args(STREAM);
    model
        .point(host)
        .stdin(format!("{line}\n"))
        .run()
        .ok()
        .stderr_has("an attachment is left out");
    agent(&world, &model, &["--continue"]).run().ok();
    model.finished();
    assert_eq!([sizes(&model, 0), sizes(&model, 1)], [[(2000, 20)]; 2]);
}

#[test]
fn pages_of_a_pdf_come_as_images_and_a_bad_range_costs_one_call() {
    let world = World::new();
    world.write("paper.pdf", pdf(4));
    let pages = |pages| Reply::tool("Read", json!({"file_path": "paper.pdf", "pages": pages}));
    let model = script(["2-3", "4-", "1-21", "3-2", "9"].map(pages));
    agent(&world, &model, &[]).run().ok();
    model.finished();
    let results = model.results();
    gave(&results[0], "[Page 3]");
    assert_eq!(sizes(&model, 5), [(392, 1568), (588, 1568), (784, 1568)]);
    failed(&results[2], "20 pages");
    failed(&results[3], "such as");
    failed(&results[4], "cannot draw");
}
