<additional>
    <busStop id="eastbound" lane="L0L1_0" startPos="20" endPos="40"/>
    <busStop id="westbound" lane="L2L1_0" startPos="20" endPos="40"/>
</additional>
