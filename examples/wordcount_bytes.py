"""How often each word occurs in files of mixed or unknown encodings, in byte order."""

from wordcount import words

from bitdew import Job

job = Job(map=words, combine=sum, read="byte_lines", sort=True)
