#include "image/codecs.h"

// clang-format off
#include <cstdio>  // jpeglib.h needs it, and jerror.h needs that
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <png.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/strings.h"
#include "image/orientation.h"

namespace burnish {
namespace {

struct StoredImage {
  Pixels pixels;
  std::string exif;
};

[[noreturn]] void refuse_damaged_image(std::string_view format, std::string_view cause) {
  throw InputError("the {} is damaged ({}). Save it again, or remove it", format, excerpt(cause, 100));
}

ImageSize checked_size(int64_t height, int64_t width, int64_t most_pixels) {
  if (height * width <= most_pixels) return {static_cast<int32_t>(height), static_cast<int32_t>(width)};
  throw InputError("it has {} x {} pixels, and the limit is {} in all. Scale it down", format_count(width),
                   format_count(height), format_count(most_pixels));
}

// The product of two fractions of 255.
uint8_t times(unsigned a, unsigned b) { return (a * b + 127) / 255; }

// From four values a pixel to three. `rgb` may be `rgba`.
void lay_over_white(const uint8_t* rgba, int64_t count, uint8_t* rgb) {
  for (; count-- > 0; rgba += 4) {
    const uint8_t alpha = rgba[3];
    for (int channel = 0; channel < 3; ++channel) *rgb++ = 255 - times(255 - rgba[channel], alpha);
  }
}

StoredImage decode_png(std::string_view file, int64_t most_pixels) {
  struct Reader {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr,
        [](png_structp /*png*/, png_const_charp cause) { refuse_damaged_image("PNG", cause); },
        [](png_structp /*png*/, png_const_charp /*warning*/) {});
    png_infop info = png_create_info_struct(png);
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  } reader;
  const auto& [png, info] = reader;
  png_set_read_fn(png, &file, [](png_structp reading, png_bytep into, size_t count) {
    std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(reading));
    if (rest.size() < count) png_error(reading, "it ends early");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(into), count));
    // libpng allocates what a chunk's header claims, up to 2 GB, before it reads the chunk.
    if ((png_get_io_state(reading) & PNG_IO_CHUNK_HDR) != 0 && png_get_uint_32(into) > rest.size())
      png_error(reading, "a chunk is longer than the file");
  });
  png_set_user_limits(png, INT32_MAX, INT32_MAX);
  // Compressed text could be far larger than the pixels.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER,
                              reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0iCCP"), 3);
  png_read_info(png, info);
  StoredImage image;
  const ImageSize size = image.pixels.size =
      checked_size(png_get_image_height(png, info), png_get_image_width(png, info), most_pixels);
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const size_t row_bytes = png_get_rowbytes(png, info);
  std::vector<uint8_t>& values = image.pixels.values;
  values.resize(size.height * row_bytes);
  for (int64_t row = 0; row < int64_t{passes} * size.height; ++row)
    png_read_row(png, &values[row % size.height * row_bytes], nullptr);
  png_read_end(png, info);
  if (png_get_channels(png, info) == 4) lay_over_white(values.data(), size.area(), values.data());
  values.resize(size.area() * Pixels::kChannels);

  png_uint_32 exif_bytes = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &exif_bytes, &exif) != 0)
    image.exif.assign(reinterpret_cast<const char*>(exif), exif_bytes);
  return image;
}

// libjpeg only warns of data that ends early, and would fill the rest with grey.
jpeg_error_mgr* throwing_errors(jpeg_error_mgr& errors) {
  jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr codec) {
    char cause[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, cause);
    refuse_damaged_image("JPEG", cause);
  };
  errors.emit_message = [](j_common_ptr codec, int /*level*/) {
    if (codec->err->msg_code == JWRN_JPEG_EOF || codec->err->msg_code == JWRN_HIT_MARKER)
      codec->err->error_exit(codec);
  };
  return &errors;
}

template <typename Codec>
using JpegCloser =
    std::unique_ptr<Codec,
                    decltype([](Codec* codec) { jpeg_destroy(reinterpret_cast<j_common_ptr>(codec)); })>;

StoredImage decode_jpeg(std::string_view file, int64_t most_pixels) {
  constexpr int kMostScans = 500;  // each takes a pass over all the pixels, and real files have about ten
  jpeg_error_mgr errors;
  jpeg_progress_mgr progress{[](j_common_ptr codec) {
    if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMostScans)
      refuse_damaged_image("JPEG", "it has too many scans");
  }};
  jpeg_decompress_struct jpeg{.err = throwing_errors(errors)};
  const JpegCloser<jpeg_decompress_struct> closer(&jpeg);
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  StoredImage image{Pixels(checked_size(jpeg.image_height, jpeg.image_width, most_pixels))};
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr && image.exif.empty();
       marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifHeader)) image.exif = data;
  }
  // Adobe's programs, which write nearly all CMYK files, store 255 for no ink.
  const bool has_inks = jpeg.num_components == 4;
  jpeg.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&jpeg);
  std::vector<uint8_t> inks(has_inks ? 4 * jpeg.output_width : 0);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* rgb = image.pixels.at(jpeg.output_scanline);
    uint8_t* row = has_inks ? inks.data() : rgb;
    jpeg_read_scanlines(&jpeg, &row, 1);
    for (size_t i = 0; i < inks.size(); i += 4) {
      for (size_t channel = 0; channel < 3; ++channel) *rgb++ = times(inks[i + channel], inks[i + 3]);
    }
  }
  return image;
}

// The decoder of animations takes still images too.
StoredImage decode_webp(std::string_view file, int64_t most_pixels) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  int width = 0;
  int height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0)
    refuse_damaged_image("WebP", "its header is wrong");
  const ImageSize size = checked_size(height, width, most_pixels);
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  uint8_t* rgba = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 ||
      std::cmp_not_equal(info.canvas_width, width) || std::cmp_not_equal(info.canvas_height, height) ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) == 0)
    refuse_damaged_image("WebP", "its pixels cannot be read");
  StoredImage image{Pixels(size)};
  lay_over_white(rgba, size.area(), image.pixels.at(0));
  if (WebPChunkIterator exif;
      WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    image.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return image;
}

using FileDecoder = StoredImage (*)(std::string_view file, int64_t most_pixels);

FileDecoder decoder_of(std::string_view file) {
  if (file.starts_with("\x89PNG")) return decode_png;
  if (file.starts_with("\xff\xd8")) return decode_jpeg;
  return file.starts_with("RIFF") && file.substr(0, 12).ends_with("WEBP") ? decode_webp : nullptr;
}

}  // namespace

Pixels decode_image(std::string_view file, int64_t most_pixels) {
  const FileDecoder decode = decoder_of(file);
  if (decode == nullptr)
    throw InputError("it is {}. Save it as PNG, JPEG or WebP",
                     file.empty() ? "empty" : "in no format that is read");
  StoredImage image = decode(file, most_pixels);
  return upright(std::move(image.pixels), orientation_in(image.exif));
}

bool has_image_signature(std::string_view file) { return decoder_of(file) != nullptr; }

std::string encode_jpeg(const Pixels& pixels) {
  jpeg_error_mgr errors;
  jpeg_compress_struct jpeg{.err = throwing_errors(errors)};
  const JpegCloser<jpeg_compress_struct> closer(&jpeg);
  jpeg_create_compress(&jpeg);
  unsigned char* bytes = nullptr;
  unsigned long count = 0;
  jpeg_mem_dest(&jpeg, &bytes, &count);
  jpeg.image_height = pixels.size.height;
  jpeg.image_width = pixels.size.width;
  jpeg.input_components = Pixels::kChannels;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  while (jpeg.next_scanline < jpeg.image_height) {
    auto* row = const_cast<uint8_t*>(pixels.at(jpeg.next_scanline));
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  const std::unique_ptr<unsigned char, void (*)(void*)> owner(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), count};
}

}  // namespace burnish
