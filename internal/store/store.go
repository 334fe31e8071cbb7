// Package store keeps files that never change, in a folder or a bucket.
package store

import (
	"context"
	"strings"
	"time"
)

// A Store has files, whose names have slashes between their parts. A missing file is fs.ErrNotExist.
type Store interface {
	// Put returns once the file is durable. It is never seen in part, and replaces none: that is fs.ErrExist.
	Put(ctx context.Context, name string, data []byte) error
	Get(ctx context.Context, name string) ([]byte, error)
	// Delete takes a missing file for deleted.
	Delete(ctx context.Context, name string) error
	// List hands page the files below a folder, which is "" or ends in a slash. Those of one folder come in a row.
	List(ctx context.Context, folder string, page func([]File) error) error
}

// A File is a row of a listing.
type File struct {
	Name     string
	Size     int64
	Modified time.Time
}

// Open returns the store at a path, or at s3://bucket/prefix. It does not touch it.
func Open(ctx context.Context, location string) (Store, error) {
	if path, ok := strings.CutPrefix(location, "s3://"); ok {
		return openBucket(ctx, path)
	}
	return folder(location), nil
}
