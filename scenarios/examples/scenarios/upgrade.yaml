version: 1
question: upgrade
description: Before the launch, can the shop's nodes be replaced with one extra node at a time?
files: [../clusters/shop]
max-surge: 1
what-if:
  remove: [shop/recommend, shop/search]
expect:
  finishes: true
