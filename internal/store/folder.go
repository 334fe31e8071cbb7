package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

type folder string

// Unfinished ends the name of a file that is being written, or whose writer died.
const Unfinished = ".unfinished"

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) Put(_ context.Context, name string, data []byte) error {
	target := f.path(name)
	if err := os.MkdirAll(filepath.Dir(target), 0o750); err != nil {
		return err
	}
	temporary, err := os.OpenFile(filepath.Join(filepath.Dir(target), rand.Text()+Unfinished), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	_, err = temporary.Write(data)
	if err = cmp.Or(err, temporary.Sync(), temporary.Close()); err == nil {
		err = os.Link(temporary.Name(), target) // a rename would replace
	}
	_ = os.Remove(temporary.Name()) // or else a later tidying does
	// Another process may have made a folder on the way, and not have synced it yet.
	for dir := target; err == nil && dir != filepath.Dir(string(f)); {
		dir = filepath.Dir(dir)
		if err = syncFolder(dir); dir == filepath.Dir(string(f)) && errors.Is(err, fs.ErrPermission) {
			return nil // the store's own parent need not be readable
		}
	}
	return err
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

func (f folder) Get(_ context.Context, name string) ([]byte, error) { return os.ReadFile(f.path(name)) }

func (f folder) Delete(_ context.Context, name string) error {
	dir := filepath.Dir(f.path(name))
	if err := os.Remove(f.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if dir != string(f) && os.Remove(dir) == nil { // it was the last
		dir = filepath.Dir(dir)
	}
	if err := syncFolder(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (f folder) List(ctx context.Context, below string, page func([]File) error) error {
	entries, err := os.ReadDir(f.path(below))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var files []File
	for _, entry := range entries {
		name := path.Join(below, entry.Name())
		switch {
		case err != nil:
		case entry.IsDir() && entry.Name() != "lost+found":
			err = cmp.Or(ctx.Err(), f.List(ctx, name, page))
		case !entry.IsDir():
			if info, gone := entry.Info(); gone == nil {
				files = append(files, File{name, info.Size(), info.ModTime()})
			}
		}
	}
	if err != nil {
		return err
	}
	return page(files)
}
