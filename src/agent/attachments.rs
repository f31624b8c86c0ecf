//! Images and PDFs on their way to the model. The API refuses a whole request for one that it cannot
//! take, so each is checked first, whether a tool, the user or an old transcript brought it.

use std::io::Cursor;
use std::time::Duration;

use anyhow::{Context as _, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_parser::{Format, Limits, Parser};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};
use serde_json::json;

use crate::agent::Agent;
use crate::message::{Attachment, Block, Rest};
use crate::text;

/// The API takes 5 MB of an image, once it is in base64.
const LARGEST_IMAGE: usize = 3_750_000;
/// In pixels. The API takes 8,000, but only this many once a request has over 20 images.
const LONGEST_SIDE: u32 = 2000;
const JPEG_QUALITY: u8 = 80;
const PDF: &str = "application/pdf";

/// An image that the API takes.
pub struct Image {
    pub bytes: Vec<u8>,
    pub media_type: &'static str,
    /// Width and height.
    pub original: (u32, u32),
    pub shown: (u32, u32),
}

/// Makes an image small enough, in the parser helper: a short file can hold a vast picture.
pub struct Scaling;

impl Format for Scaling {
    const NAME: &'static str = "image";
    const LIMITS: Limits = Limits {
        input: 32 << 20,
        output: 2 * LARGEST_IMAGE,
        memory: 1 << 30,
        time: Duration::from_secs(60),
    };
    type Output = Result<Vec<u8>, String>;

    fn parse(input: &[u8]) -> Self::Output {
        scale(input).map_err(|error| error.to_string())
    }
}

fn reader(bytes: &[u8]) -> ImageResult<ImageReader<Cursor<&[u8]>>> {
    Ok(ImageReader::new(Cursor::new(bytes)).with_guessed_format()?)
}

fn scale(bytes: &[u8]) -> ImageResult<Vec<u8>> {
    let mut decoder = reader(bytes)?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.width().max(image.height()) > LONGEST_SIDE {
        image = image.thumbnail(LONGEST_SIDE, LONGEST_SIDE);
    }
    image.apply_orientation(orientation);
    let mut scaled = Vec::new();
    // PNG keeps a screenshot's text sharp.
    if media_type(bytes) != Some("image/jpeg") {
        image.write_to(Cursor::new(&mut scaled), ImageFormat::Png)?;
    }
    if !(1..=LARGEST_IMAGE).contains(&scaled.len()) {
        scaled.clear();
        let encoder = JpegEncoder::new_with_quality(&mut scaled, JPEG_QUALITY);
        image.to_rgb8().write_with_encoder(encoder)?;
    }
    Ok(scaled)
}

impl Image {
    pub fn fitted(parser: &Parser, bytes: &[u8]) -> anyhow::Result<Self> {
        let size = |bytes| {
            let size = reader(bytes).and_then(ImageReader::into_dimensions);
            size.map_err(|error| anyhow!("the image cannot be read: {error}"))
        };
        let original = size(bytes)?;
        let fitted =
            match bytes.len() <= LARGEST_IMAGE && original.0.max(original.1) <= LONGEST_SIDE {
                true => bytes.to_vec(),
                false => {
                    let scaled = parser
                        .parse::<Scaling>(bytes)
                        .map_err(|failure| failure.to_string());
                    scaled
                        .flatten()
                        .map_err(|why| anyhow!("the image cannot be scaled down: {why}"))?
                }
            };
        ensure!(
            fitted.len() <= LARGEST_IMAGE,
            "the image is too large even when it is scaled down"
        );
        Ok(Self {
            media_type: media_type(&fitted).context("the image is not PNG, JPEG, GIF or WebP")?,
            original,
            shown: size(&fitted)?,
            bytes: fitted,
        })
    }

    pub fn block(&self) -> Block {
        block(self.media_type, &self.bytes)
    }
}

/// By the first bytes: the API refuses a wrong media type.
fn media_type(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [0x89, b'P', b'N', b'G', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        _ if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP") => "image/webp",
        _ if bytes.starts_with(b"%PDF-") => PDF,
        _ => return None,
    })
}

fn block(media_type: &str, bytes: &[u8]) -> Block {
    let attachment = Attachment {
        source: json!({"type": "base64", "media_type": media_type, "data": BASE64_STANDARD.encode(bytes)}),
        rest: Rest::new(),
    };
    match media_type {
        PDF => Block::Document(attachment),
        _ => Block::Image(attachment),
    }
}

fn decode(data: &str) -> Vec<u8> {
    let data: String = data.split_ascii_whitespace().collect();
    BASE64_STANDARD.decode(data).unwrap_or_default()
}

/// The block for an image or a PDF, if `bytes` are one.
pub fn attachment(bytes: &[u8]) -> Option<Block> {
    Some(block(media_type(bytes)?, bytes))
}

/// As [`attachment`], from base64. What cannot be shown becomes a remark.
pub fn encoded_attachment(data: &str) -> Block {
    let bytes = decode(data);
    attachment(&bytes).unwrap_or_else(|| {
        Block::text(format!(
            "[{} bytes of data that cannot be shown]",
            bytes.len()
        ))
    })
}

impl Agent<'_> {
    /// Scales an image, puts a media type right, or leaves a remark in the attachment's place.
    pub fn make_sendable(&self, block: &mut Block) {
        let (Block::Image(attached) | Block::Document(attached)) = &*block else {
            return;
        };
        if attached.source["type"] != "base64" {
            return;
        }
        let bytes = decode(text(&attached.source["data"]));
        let sendable = match media_type(&bytes) {
            Some(PDF)
                if matches!(block, Block::Document(_)) && attached.source["media_type"] == PDF =>
            {
                return;
            }
            Some(PDF) => Ok(self::block(PDF, &bytes)),
            Some(_) => Image::fitted(&self.session.parser, &bytes).map(|image| image.block()),
            None => Err(anyhow!("it is not PNG, JPEG, GIF, WebP or PDF in base64")),
        };
        *block = sendable.unwrap_or_else(|why| self.leave_out(why));
    }

    /// Tells the user, and gives the remark for the model.
    pub fn leave_out(&self, why: impl std::fmt::Display) -> Block {
        self.session
            .frontend
            .notice(format!("an attachment is left out: {why}"));
        Block::text(format!("[An attachment is left out here: {why}]"))
    }
}
