"""The model store: numbered versions, their aliases, and the documents they were trained on.

    models/NAME/versions/3.json      the manifest; a version exists once this does
    models/NAME/bundles/ID/          what serving reads: ONNX, analysis and author index
    models/NAME/aliases/7.json       a log; its last entry says what is live
    models/NAME/counters/3-13        the last version's number, and the next topic id
    training/NAME/checkpoints/ID/    weights to fine-tune from
    training/NAME/segments/          documents, shared between versions
    jobs/documents/                  the documents of fine-tunes that have not ended
    jobs/holds/NAME/                 pins on the versions that those fine-tunes need
    jobs/leases/                     in a bucket, who is writing or deleting

Files are only ever created and deleted, so a reader never sees one change. Serving never reads
under training/. A folder store also keeps its job database in jobs/.
"""
