package source

import "os"

// A watchedFile is one of those that a model was opened with. Its mapping outlives a deletion or a
// rename, but not a write.
type watchedFile struct {
	file   *os.File
	before os.FileInfo
}

// watchedFiles are by path.
type watchedFiles map[string]*watchedFile

func (all watchedFiles) add(path string) (err error) {
	if all[path] != nil {
		return nil
	}
	w := &watchedFile{}
	if w.file, err = os.Open(path); err != nil {
		return err
	}
	all[path] = w
	w.before, err = w.file.Stat()
	return err
}

// changed returns the first of some files that has been written to.
func (all watchedFiles) changed(paths ...string) (string, bool) {
	for _, path := range paths {
		w := all[path]
		if now, err := w.file.Stat(); err != nil || now.Size() != w.before.Size() || !now.ModTime().Equal(w.before.ModTime()) {
			return path, true
		}
	}
	return "", false
}

func (all watchedFiles) close() {
	for _, w := range all {
		w.file.Close()
	}
	clear(all)
}

func (f *folder) watchFiles() error {
	for _, name := range f.files.Names() {
		tensor, _ := f.files.Tensor(name)
		if err := f.watched.add(tensor.File); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) Overwritten(name string) (string, bool) {
	names := []string{name}
	if codes := f.codes[name]; codes != nil {
		names = codes.Tensors
	}
	var paths []string
	for _, name := range names {
		tensor, _ := f.find(name)
		paths = append(paths, tensor.File)
	}
	return f.watched.changed(paths...)
}
