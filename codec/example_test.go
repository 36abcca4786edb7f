package codec_test

import (
	"fmt"
	"strings"

	"github.com/tiercache/tiercache/codec"
)

func ExampleCompress() {
	c := codec.Compress(codec.JSON()) // the Codec of a cache's Config

	replay := strings.Repeat("move north;", 1000)
	data, err := c.Marshal(&replay)
	if err != nil {
		panic(err)
	}
	fmt.Println(c.Name(), len(data) < len(replay)/10)
	// Output: json+s2 true
}

func ExampleMsgpackStoring() {
	type User struct { // from a package that you cannot edit
		Name string
		Hash string `json:"-"`
	}
	c := codec.MsgpackStoring("Hash") // the Codec of a cache's Config

	data, err := c.Marshal(&User{"ann", "5e88"})
	if err != nil {
		panic(err)
	}
	fmt.Println(c.Name(), strings.Contains(string(data), "5e88"))
	// Output: msgpack true
}
