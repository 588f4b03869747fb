-- A unit's uncompressed band blocks are adjacent by id, so a new one changes no index. See storage/bands.py.
DROP INDEX band_blocks_by_time;
DROP INDEX uncompressed_band_blocks;
UPDATE band_blocks SET id = (unit << 40) + id WHERE NOT is_compressed;
CREATE INDEX compressed_band_blocks ON band_blocks (unit, last, first) WHERE is_compressed;

-- Tag states are now compressed. Workspace version 1 stored none.
UPDATE assemblers SET tag_states = x'';
