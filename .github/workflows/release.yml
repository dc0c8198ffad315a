name: Release wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  chat-page:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: "22"
      - run: python -m pip install filelock platformdirs wrapt
      - name: Build the page
        env:
          FV_CACHE: cache
          PYTHONPATH: converter
        run: python -c 'from frozen_vocab.building import chat_page as c, series as s; c.chat_page(s.Series().pin).rename("page")'
      - uses: actions/upload-artifact@v4
        with:
          name: chat-page
          path: page

  core:
    needs: chat-page
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: chat-page
          path: build/chat-page
      - run: python -m pip install "cibuildwheel>=3,<4"
      - run: python -m cibuildwheel wheels/core --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: core-${{ matrix.os }}
          path: dist/*.whl

  full:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --wheel wheels/full --outdir dist
      - uses: actions/upload-artifact@v4
        with:
          name: full
          path: dist/*.whl
