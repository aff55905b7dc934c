package source

import "os"

// A watchedFile is one of those that a model was opened with. Its mapping outlives a deletion or a
// rename, but not a write.
type watchedFile struct {
	file   *os.File
	before os.FileInfo
}

func (f *folder) watchFiles() (err error) {
	f.watched = map[string]*watchedFile{}
	for _, name := range f.files.Names() {
		tensor, _ := f.files.Tensor(name)
		if f.watched[tensor.File] != nil {
			continue
		}
		w := &watchedFile{}
		if w.file, err = os.Open(tensor.File); err != nil {
			return err
		}
		f.watched[tensor.File] = w
		if w.before, err = w.file.Stat(); err != nil {
			return err
		}
	}
	return nil
}

func (w *watchedFile) changed() bool {
	now, err := w.file.Stat()
	return err != nil || now.Size() != w.before.Size() || !now.ModTime().Equal(w.before.ModTime())
}

func (f *folder) Overwritten(name string) (string, bool) {
	names := []string{name}
	if codes := f.codes[name]; codes != nil {
		names = codes.Tensors
	}
	for _, name := range names {
		if tensor, _ := f.find(name); f.watched[tensor.File].changed() {
			return tensor.File, true
		}
	}
	return "", false
}
