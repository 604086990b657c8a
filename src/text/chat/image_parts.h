#pragma once

// Until a template is rendered, a message's content is one text, with a mark where each image stands.

#include "text/chat/renderer.h"

namespace burnish {

// Stands for the image that has this key; or, without one, for the next of those that the row lists.
std::string image_mark(std::optional<uint64_t> key = std::nullopt);

// Replaces each mark in turn by what `replacement` gives for its key.
std::string replace_image_marks(std::string_view text,
                                const std::function<std::string(std::optional<uint64_t>)>& replacement);

// Makes a content that has marks into the parts that a template looks for.
void split_at_images(Json& message);

// Jinja to put before a template that takes a content only as a list of parts. Empty for any other.
std::string preamble_for_plain_text(const std::string& source, const std::string& name,
                                    const Tokenizer& tokenizer);

// Likewise for one that does not write `marker` for an image. It then gets `part` as text.
std::string preamble_for_images(const ChatRenderer& renderer, std::string_view marker, std::string_view part);

// Replaces each of the `marker`s by the next of `texts`, and moves the turns to match. Returns how many it
// has.
size_t expand_images(ChatText& chat, std::string_view marker, std::span<const std::string> texts);

}  // namespace burnish
