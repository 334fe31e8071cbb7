package archive

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"
	"github.com/tidwall/redcon"

	"streamguard/rules"
)

// This file is the content of a file. Users store it, so later releases must read it.

type row struct {
	DB     int32   `parquet:"db,dict"`
	Key    []byte  `parquet:"key,dict"`
	Ms     uint64  `parquet:"id_ms,delta"`
	Seq    uint64  `parquet:"id_seq,delta"`
	Time   int64   `parquet:"time,optional,timestamp(millisecond),delta"`
	Fields []field `parquet:"fields,list"`
}

type field struct {
	Name  []byte `parquet:"name,dict"`
	Value []byte `parquet:"value"`
}

// The columns, in the schema's order.
const (
	dbColumn = iota
	keyColumn
	msColumn
	seqColumn
	timeColumn
	nameColumn
	valueColumn
	columns
)

// The file's own metadata.
const formatKey, keyKey, endsKey = "streamguard.format", "streamguard.key", "streamguard.ends"

// A row group is what a reader decodes at once.
const groupEntries, groupBytes = 8192, 1 << 20

var (
	schema     = parquet.SchemaOf(row{})
	codec      = &zstd.Codec{Level: zstd.SpeedFastest, Concurrency: 1}
	checksums  = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("it is damaged")
)

// A builder makes one file.
type builder struct {
	rules.Name
	out     *bytes.Buffer
	writer  *parquet.GenericWriter[row]
	values  [columns][]parquet.Value // of the row group under way
	largest int                      // of any row group
	size    int                      // of that
	ends    []string                 // the last ID of each row group
	first   rules.ID
	last    rules.ID
	entries int64
	err     error
}

// Statistics would repeat the largest value, uncompressed, several times.
var builders = sync.Pool{New: func() any {
	options := []parquet.WriterOption{schema, parquet.Compression(codec), parquet.WriteBufferSize(0), parquet.PageBufferSize(2 * groupBytes), parquet.DataPageStatistics(false)}
	for _, column := range [][]string{{"key"}, {"fields", "list", "element", "name"}, {"fields", "list", "element", "value"}} {
		options = append(options, parquet.SkipPageBounds(column...))
	}
	return &builder{writer: parquet.NewGenericWriter[row](io.Discard, options...)}
}}

func newBuilder(name rules.Name) *builder {
	b := builders.Get().(*builder)
	*b = builder{Name: name, out: new(bytes.Buffer), writer: b.writer, values: b.values}
	b.writer.Reset(b.out)
	return b
}

// add takes entries in order. They must stay as they are until finish.
func (b *builder) add(entries []Entry) {
	db, key := parquet.Int32Value(int32(b.DB)).Level(0, 0, dbColumn), parquet.ByteArrayValue([]byte(b.Key)).Level(0, 0, keyColumn)
	put := func(column int, v parquet.Value, repetition, definition int) {
		b.values[column] = append(b.values[column], v.Level(repetition, definition, column))
	}
	for i := range entries {
		e := &entries[i]
		if b.entries == 0 {
			b.first = e.ID
		}
		b.values[dbColumn], b.values[keyColumn] = append(b.values[dbColumn], db), append(b.values[keyColumn], key)
		put(msColumn, parquet.Int64Value(int64(e.ID.Ms)), 0, 0)
		put(seqColumn, parquet.Int64Value(int64(e.ID.Seq)), 0, 0)
		if _, dated := e.ID.Time(); dated {
			put(timeColumn, parquet.Int64Value(int64(e.ID.Ms)), 0, 1)
		} else {
			put(timeColumn, parquet.NullValue(), 0, 0)
		}
		repetition := 0
		for name, value := range e.Fields() {
			put(nameColumn, parquet.ByteArrayValue(name), repetition, 1)
			put(valueColumn, parquet.ByteArrayValue(value), repetition, 1)
			repetition = 1
		}
		b.last, b.entries, b.size = e.ID, b.entries+1, b.size+len(e.Raw)
		if b.size >= groupBytes || len(b.values[msColumn]) == groupEntries {
			b.endGroup()
		}
	}
}

func (b *builder) endGroup() {
	if len(b.values[msColumn]) == 0 {
		return
	}
	for i, column := range b.writer.ColumnWriters() {
		_, err := column.WriteRowValues(b.values[i])
		clear(b.values[i])
		b.values[i], b.err = b.values[i][:0], errors.Join(b.err, err)
	}
	b.largest = max(b.largest, b.size)
	b.ends, b.size, b.err = append(b.ends, b.last.String()), 0, errors.Join(b.err, b.writer.Flush())
}

// finish returns the file's content, and fills in what f says of it.
func (b *builder) finish(f *File) ([]byte, error) {
	b.endGroup()
	b.writer.SetKeyValueMetadata(formatKey, strconv.Itoa(format))
	b.writer.SetKeyValueMetadata(keyKey, hex.EncodeToString([]byte(b.Key)))
	b.writer.SetKeyValueMetadata(endsKey, strings.Join(b.ends, " "))
	err := errors.Join(b.err, b.writer.Close())
	data := b.out.Bytes()
	f.OldestMs, f.Entries, f.Size, f.checksum = b.first.Ms, b.entries, int64(len(data)), crc32.Checksum(data, checksums)
	if b.writer.Reset(io.Discard); err == nil && b.largest < 4*groupBytes { // a huge entry's buffers are not worth keeping
		b.out = nil
		builders.Put(b)
	}
	return data, err
}

// A parsed is a file's content, ready for reading.
type parsed struct {
	groups []parquet.RowGroup
	ends   []rules.ID
	key    string
}

func parse(f *File, data []byte) (*parsed, error) {
	if crc32.Checksum(data, checksums) != f.checksum {
		return nil, errDamaged
	}
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	version, _ := file.Lookup(formatKey)
	key, _ := file.Lookup(keyKey)
	ends, _ := file.Lookup(endsKey)
	plainKey, _ := hex.DecodeString(key)
	p := &parsed{groups: file.RowGroups(), key: string(plainKey)}
	for end := range strings.FieldsSeq(ends) {
		id, _ := rules.ParseID([]byte(end))
		p.ends = append(p.ends, id)
	}
	if version != strconv.Itoa(format) || len(p.ends) != len(p.groups) || file.NumRows() != f.Entries {
		return nil, fmt.Errorf("it is not in format %d", format)
	}
	return p, nil
}

// columnValues are kept between row groups.
var columnValues = sync.Pool{New: func() any { return new([columns][]parquet.Value) }}

// decode returns the entries of a row group.
func (p *parsed) decode(group int) ([]Entry, error) {
	values, size := columnValues.Get().(*[columns][]parquet.Value), int64(0)
	defer func() {
		for i := range values {
			clear(values[i])
			values[i] = values[i][:0]
		}
		columnValues.Put(values)
	}()
	for _, column := range []int{msColumn, seqColumn, nameColumn, valueColumn} {
		pages := p.groups[group].ColumnChunks()[column].Pages()
		defer pages.Close()
		for {
			page, err := pages.ReadPage()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, err
			}
			defer parquet.Release(page)
			from := len(values[column])
			values[column] = append(values[column], make([]parquet.Value, page.NumValues())...)
			for reader := page.Values(); from < len(values[column]); {
				n, err := reader.ReadValues(values[column][from:])
				if from += n; err != nil && from < len(values[column]) {
					return nil, err
				}
			}
		}
	}
	names, contents := values[nameColumn], values[valueColumn]
	for i := range names {
		size += int64(len(names[i].ByteArray()) + len(contents[i].ByteArray()) + 16)
	}
	entries := make([]Entry, len(values[msColumn]))
	raw := make([]byte, 0, size+int64(len(entries))*34)
	for i := range entries {
		fields := 1
		for fields < len(names) && names[fields].RepetitionLevel() > 0 {
			fields++
		}
		var text [41]byte
		id, from := rules.ID{Ms: values[msColumn][i].Uint64(), Seq: values[seqColumn][i].Uint64()}, len(raw)
		raw = redcon.AppendArray(redcon.AppendBulk(append(raw, "*2\r\n"...), id.AppendTo(text[:0])), 2*fields)
		for j := range fields {
			raw = redcon.AppendBulk(redcon.AppendBulk(raw, names[j].ByteArray()), contents[j].ByteArray())
		}
		entries[i], names, contents = Entry{id, raw[from:len(raw):len(raw)]}, names[fields:], contents[fields:]
	}
	return entries, nil
}
